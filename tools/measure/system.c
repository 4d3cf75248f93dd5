/* What a measurement needs from the operating system. */
#include "tools/measure/system.h"

#include "base/clock.h"
#include "tools/text.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

static pthread_once_t cpus_listed = PTHREAD_ONCE_INIT;
static unsigned order[CPU_SETSIZE], cpu_count, core_count;

long system_number(const char *path, const char *label)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    long number = -1;
    char line[256];
    while (number < 0 && fgets(line, sizeof(line), file))
        if (strncmp(line, label, strlen(label)) == 0)
            number = strtol(line + strlen(label), NULL, 10);
    fclose(file);
    return number;
}

/* A core is named by its first CPU. */
static size_t core_of(unsigned cpu)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%u/topology/thread_siblings_list",
             cpu);
    long first = system_number(path, "");
    return first < 0 ? cpu : (size_t)first;
}

static void system_list_cpus(void)
{
    cpu_set_t left;
    if (sched_getaffinity(0, sizeof(left), &left) != 0)
        die("cannot list the CPUs: %s", strerror(errno));
    while (CPU_COUNT(&left) > 0) {
        cpu_set_t cores;
        CPU_ZERO(&cores);
        for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
            if (!CPU_ISSET(cpu, &left) || CPU_ISSET(core_of(cpu), &cores))
                continue;
            CPU_SET(core_of(cpu), &cores);
            CPU_CLR(cpu, &left);
            order[cpu_count++] = cpu;
        }
        if (core_count == 0)
            core_count = cpu_count;
    }
}

unsigned system_cpus(void)
{
    pthread_once(&cpus_listed, system_list_cpus);
    return cpu_count;
}

unsigned system_cores(void)
{
    pthread_once(&cpus_listed, system_list_cpus);
    return core_count;
}

void system_pin(unsigned index)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    index %= system_cpus();
    CPU_SET(order[index], &one);
    if (sched_setaffinity(0, sizeof(one), &one) != 0)
        die("cannot pin a thread to CPU %u: %s", order[index], strerror(errno));
}

size_t system_raise_file_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    rlim_t before = limit.rlim_cur;
    limit.rlim_cur = limit.rlim_max;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : before;
}

void system_sleep(uint64_t ns)
{
    struct timespec left = {(time_t)(ns / CLOCK_SECOND), (long)(ns % CLOCK_SECOND)};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}
