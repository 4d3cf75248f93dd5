/* What a measurement needs from the operating system. */
#ifndef IPCCACHE_MEASURE_SYSTEM_H
#define IPCCACHE_MEASURE_SYSTEM_H

#include <stddef.h>
#include <stdint.h>

/* The number after `label` on the first line of a file that starts with it; else -1. */
long system_number(const char *path, const char *label);
/* The CPUs that this process may use, and the cores that they belong to. */
unsigned system_cpus(void);
unsigned system_cores(void);
/* Keeps the calling thread on one CPU. Each core is used once before any is used again. */
void system_pin(unsigned index);
/* As far as the process may; gives the limit. */
size_t system_raise_file_limit(void);
void system_sleep(uint64_t ns);

#endif
