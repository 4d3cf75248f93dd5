/* The life of a double in one process: its lock, its calls, and the controls that tests use. */
#include "internal.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_FUNCTIONS = 1024,
    MAX_NAME = 64,
};

struct function {
    char name[MAX_NAME];
    long calls, skip, times;
    int code;
    bool held;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct function functions[MAX_FUNCTIONS];
static struct function any_function;
static long counters[DOUBLE_COUNTERS];
static long mapping_limit = -1;
static bool torn_down, forked;
static atomic_bool started, disturbed;

void sim_lock(void)
{
    pthread_mutex_lock(&lock);
}

void sim_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void sim_wait(void)
{
    counters[DOUBLE_WAITING_CALLS]++;
    pthread_cond_wait(&changed, &lock);
    counters[DOUBLE_WAITING_CALLS]--;
}

void sim_wake(void)
{
    pthread_cond_broadcast(&changed);
}

static struct timespec time_after(clockid_t clock, uint64_t microseconds)
{
    struct timespec now;
    clock_gettime(clock, &now);
    uint64_t nanoseconds = (uint64_t)now.tv_nsec + microseconds * 1000;
    return (struct timespec){.tv_sec = now.tv_sec + (time_t)(nanoseconds / 1000000000),
                             .tv_nsec = (long)(nanoseconds % 1000000000)};
}

void runtime_wait_for(uint64_t microseconds)
{
    struct timespec deadline = time_after(CLOCK_REALTIME, microseconds);
    pthread_cond_timedwait(&changed, &lock, &deadline);
}

void sim_sleep(uint64_t microseconds)
{
    struct timespec deadline = time_after(CLOCK_MONOTONIC, microseconds);
    sim_unlock();
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &deadline, NULL) != 0)
        continue;
    sim_lock();
}

void *runtime_table(size_t size)
{
    void *table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return table == MAP_FAILED ? NULL : table;
}

long sim_setting(const char *variable, long fallback)
{
    const char *text = getenv(variable);
    if (!text || !*text)
        return fallback;
    char *end = NULL;
    long value = strtol(text, &end, 0);
    if (*end == '\0')
        return value;
    fprintf(stderr, "%s double: %s is not a number\n", sim_vendor.name, variable);
    return fallback;
}

static struct function *function_named(const char *name)
{
    if (!name || strcmp(name, "*") == 0)
        return &any_function;
    size_t length = strnlen(name, MAX_NAME - 1);
    if (length > 3 && strncmp(name + length - 3, "_v", 2) == 0 &&
        isdigit((unsigned char)name[length - 1]))
        length -= 3;
    size_t hash = 0;
    for (size_t i = 0; i < length; i++)
        hash = hash * 31 + (unsigned char)name[i];
    for (;; hash++) {
        struct function *function = &functions[hash % MAX_FUNCTIONS];
        if (function->name[0] == '\0')
            memcpy(function->name, name, length);
        if (strncmp(function->name, name, length) == 0 && function->name[length] == '\0')
            return function;
    }
}

static int injected(struct function *function)
{
    function->calls++;
    if (function->times == 0)
        return 0;
    if (function->skip > 0) {
        function->skip--;
        return 0;
    }
    if (function->times > 0)
        function->times--;
    counters[DOUBLE_INJECTED]++;
    return function->code;
}

int sim_enter(const char *name)
{
    sim_lock();
    if (forked)
        return sim_vendor.forked;
    if (torn_down) {
        sim_violation("%s called after the runtime's teardown", name);
        return sim_vendor.torn_down;
    }
    struct function *function = function_named(name);
    while (function->held || any_function.held)
        sim_wait();
    int code = injected(function);
    int code_of_any = injected(&any_function);
    return code ? code : code_of_any;
}

void sim_leave_scope(const int *unused)
{
    (void)unused;
    sim_unlock();
}

bool sim_undisturbed(void)
{
    return !atomic_load_explicit(&disturbed, memory_order_relaxed);
}

static void enter_forked_child(void)
{
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER; /* its waiters stayed in the parent */
    forked = started;
    if (forked)
        disturbed = true;
    sim_unlock();
}

static void read_failure_rule(const char *rule)
{
    char name[MAX_NAME];
    size_t length = strcspn(rule, ":");
    long numbers[3];
    char *end = (char *)rule + length;
    size_t count = 0;
    while (count < 3 && *end == ':')
        numbers[count++] = strtol(end + 1, &end, 0);
    if (count < 3 || *end != '\0' || length == 0 || length >= sizeof(name)) {
        fprintf(stderr, "%s double: DOUBLE_FAIL is not name:skip:times:code\n", sim_vendor.name);
        return;
    }
    memcpy(name, rule, length);
    name[length] = '\0';
    double_fail(name, numbers[0], numbers[1], (int)numbers[2]);
}

__attribute__((constructor)) static void load(void)
{
    pthread_atfork(sim_lock, sim_unlock, enter_forked_child);
    mapping_limit = sim_setting("DOUBLE_MAX_MAPPINGS", -1);
    const char *rule = getenv("DOUBLE_FAIL");
    if (rule && *rule)
        read_failure_rule(rule);
}

bool sim_start(void)
{
    static bool tried;
    if (!tried) {
        tried = true;
        started = machine_join() && block_start() && memory_start() && atexit(double_teardown) == 0;
    }
    return started;
}

bool sim_started(void)
{
    return started;
}

void sim_count(enum double_counter counter, long change)
{
    counters[counter] += change;
}

bool runtime_may_import(void)
{
    return mapping_limit < 0 || counters[DOUBLE_MAPPINGS] < mapping_limit;
}

void sim_violation(const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s double: violation: %s\n", sim_vendor.name, text);
    counters[DOUBLE_VIOLATIONS]++;
    if (machine_shared)
        machine_shared->violations++;
    long exit_code = sim_setting("DOUBLE_VIOLATION_EXIT", 0);
    if (exit_code)
        _exit((int)exit_code);
}

long double_count(enum double_counter counter)
{
    sim_lock();
    long value = counter < DOUBLE_COUNTERS ? counters[counter] : -1;
    sim_unlock();
    return value;
}

long double_calls(const char *function)
{
    sim_lock();
    long calls = function_named(function)->calls;
    sim_unlock();
    return calls;
}

long double_violations_everywhere(void)
{
    sim_lock();
    long violations = machine_shared ? machine_shared->violations : counters[DOUBLE_VIOLATIONS];
    sim_unlock();
    return violations;
}

void double_fail(const char *function, long skip, long times, int code)
{
    sim_lock();
    struct function *rule = function_named(function);
    rule->skip = skip;
    rule->times = times;
    rule->code = code;
    disturbed = true;
    sim_unlock();
}

void double_hold(const char *function, bool hold)
{
    sim_lock();
    function_named(function)->held = hold;
    disturbed = true;
    sim_wake();
    sim_unlock();
}

void double_limit_mappings(long count)
{
    sim_lock();
    mapping_limit = count;
    sim_unlock();
}

void double_teardown(void)
{
    sim_lock();
    torn_down = true;
    disturbed = true;
    sim_unlock();
}

static bool is_device(int device)
{
    return started && !forked && device >= 0 && device < sim_device_count();
}

size_t double_free_bytes(int device)
{
    sim_lock();
    size_t bytes = is_device(device) ? sim_device_free(device) : 0;
    sim_unlock();
    return bytes;
}

bool double_is_mapped(const void *ptr, size_t size)
{
    sim_lock();
    bool mapped = sim_is_mapped(ptr, size);
    sim_unlock();
    return mapped;
}

bool double_can_access(int device, const void *ptr)
{
    sim_lock();
    bool accessible = is_device(device) && sim_can_access(device, ptr, 1);
    sim_unlock();
    return accessible;
}
