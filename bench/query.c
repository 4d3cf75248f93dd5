/* ipccache_query of each state of memory, beside the driver's query for an allocation's id. */
#include "backend/backend.h"
#include "bench.h"

enum {
    THREADS = 16
};

static const struct backend *bare;
static char *buffers[THREADS];

static void ask_driver(void *arg, unsigned thread, size_t done, size_t count)
{
    (void)arg, (void)done;
    for (; count > 0; count--)
        if (bare->identify(buffers[thread]) == 0)
            die("the vendor does not know its own buffer");
}

/* At another offset each time, as the messages from a buffer are. */
static void ask_library(void *arg, unsigned thread, size_t done, size_t count)
{
    (void)arg;
    ipccache_memory_info_t info;
    for (size_t i = done; i < done + count; i++)
        must(ipccache_query(&info, sizeof(info), buffers[thread] + i * BATCH_SMALL % BATCH_BLOCK,
                            BATCH_SMALL));
}

struct times {
    double one, many;
};

static struct times times_of(timer_body *body)
{
    return (struct times){timer_run(body, NULL, 1, 1),
                          THREADS <= system_cpus() ? timer_run(body, NULL, THREADS, 1) : NAN};
}

static void report_query(const char *name, struct times driver)
{
    struct times ours = times_of(ask_library);
    report(name, ours.one, "the driver's id query", driver.one, .threads = 1);
    report(name, ours.many, "the driver's id query", driver.many, .threads = THREADS,
           .note = FEW_CPUS);
}

void bench_query(void)
{
    for (size_t i = 0; i < THREADS; i++)
        buffers[i] = vendor_alloc(BATCH_BLOCK);
    /* Not with Level Zero, whose context only the shared library has been given. */
    bool usable = backend_get(vendor()->id, &bare) == IPCCACHE_SUCCESS;
    struct times driver = usable ? times_of(ask_driver) : (struct times){NAN, NAN};
    report_query("query of new memory", driver);

    ipccache_desc_t desc;
    for (size_t i = 0; i < THREADS; i++)
        must(ipc_handle_export(&desc, buffers[i], BATCH_BLOCK));
    report_query("query of exported memory", driver);

    ipccache_region_t *regions[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        must(bench_api.ipccache_register(&regions[i], buffers[i], BATCH_BLOCK));
    report_query("query of registered memory", driver);
    for (size_t i = 0; i < THREADS; i++) {
        must(bench_api.ipccache_deregister(regions[i]));
        vendor_free(buffers[i]);
    }
}
