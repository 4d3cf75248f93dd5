/* The groups of measurements. Each runs in a new process that has not started a GPU runtime. */
#ifndef BENCH_H
#define BENCH_H

#include "base/clock.h"
#include "figure.h"
#include "tools/measure/batch.h"
#include "tools/measure/system.h"
#include "tools/measure/timer.h"
#include "tools/measure/vendor.h"
#include "tools/text.h"

#include <ipccache/dlopen.h>

/* For the calls that release 1.0 lacks, since baseline.c also runs this program on that. */
extern ipccache_api_t bench_api;

#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

void bench_hit(void);
void bench_orders(void);
void bench_regions(void);
void bench_host(void);
void bench_miss(void);
void bench_release(void);
void bench_return(void);
void bench_cycles(void);
void bench_stalls(void);
void bench_eviction(void);
void bench_watch(void);
void bench_query(void);
void bench_footprint(void);
void bench_scale(void);
void bench_vmm(void);
void bench_copy(void);
void bench_fences(void);
void bench_cma(void);
void bench_hip(void);
void bench_views(void);
void bench_baseline(void);

/* The folders given by --old and --new. */
extern const char *bench_builds[2];
/* The back end that is measured. Unlike vendor(), this does not start it. */
ipccache_backend_t bench_backend(void);

/* report(name, value, peer, peer_value, rule, limit, unit), each but the first two optional. */
#define report(...) bench_report((struct figure){.name = __VA_ARGS__})
void bench_report(struct figure figure);
/* A size or a count, and the smaller one for --quick. */
size_t sized(size_t full, size_t quick);
/* UCX where it can be measured; else NULL, for which NO_UCX is the note. */
const struct subject *bench_ucx(void);
#define NO_UCX "needs UCX 1.22 and CUDA"
#define FEW_CPUS "needs a CPU for each thread"
#define FEW_BUFFERS "`ulimit -n` or vm.max_map_count is too low"
ipccache_stats_t bench_stats(void);
double since(uint64_t start);

#endif
