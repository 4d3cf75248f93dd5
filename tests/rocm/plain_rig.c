/* The two processes of a plain scenario, and its checks.
 *
 *   plain              lists the scenarios, each with its kind
 *   plain NAME [TEXT]  runs one; a check that contains TEXT is known to hang, and gets little time
 */
#include "kfdsim/control.h"
#include "plain.h"
#include "tools/child.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <utlist.h>

enum {
    PATIENCE_SECONDS = 60,
    KNOWN_HANG_SECONDS = 2
};

static struct scenario *scenarios;
static const char *known_hang;
static const char *_Atomic last_check;
static struct child *owner; /* NULL in the owner, and once it has ended */
static bool is_holder;

void scenario_add(struct scenario *scenario)
{
    LL_APPEND(scenarios, scenario);
}

static void check_time_out(int signal)
{
    static const char verdict[] = ": still waiting\n";
    const char *text = last_check;
    (void)signal;
    (void)!write(STDERR_FILENO, text, strlen(text));
    (void)!write(STDERR_FILENO, verdict, sizeof(verdict) - 1);
    _exit(EXIT_FAILURE);
}

void check_begin(const char *text)
{
    last_check = text;
    if (is_holder) /* The holder keeps the time for both. */
        alarm(known_hang && strstr(text, known_hang) ? KNOWN_HANG_SECONDS : PATIENCE_SECONDS);
}

void check_equal(const char *text, long value, long wanted)
{
    if (value == wanted)
        return;
    fprintf(stderr, "%s is %ld, not %ld\n", text, value, wanted);
    _exit(EXIT_FAILURE);
}

void check_pause(void)
{
    usleep(2000);
}

static void buffer_share(void *arg)
{
    struct buffer *buffer = arg;
    if (!buffer->ptr)
        expect_zero(hipMalloc(&buffer->ptr, buffer->size));
    char *ptr = (char *)buffer->ptr + buffer->offset;
    expect_zero(hipMemset(ptr, buffer->byte, FILLED_BYTES));
    expect_zero(hipDeviceSynchronize());
    expect_zero(hipIpcGetMemHandle(&buffer->handle, ptr));
}

static void buffer_read(void *arg)
{
    struct buffer *buffer = arg;
    expect_zero(
        hipMemcpy(&buffer->byte, (char *)buffer->ptr + buffer->offset, 1, HIP_COPY_DEFAULT));
}

static void buffer_free(void *arg)
{
    expect_zero(hipFree(((struct buffer *)arg)->ptr));
}

static struct buffer owner_call(child_fn *function, struct buffer buffer)
{
    expect(child_begin(owner, function, &buffer, sizeof(buffer)) && child_finish(owner));
    return buffer;
}

struct buffer owner_share_inside(const struct buffer *buffer, size_t offset)
{
    static unsigned count;
    struct buffer wanted = *buffer;
    wanted.offset = offset;
    memset(&wanted.handle, UNWRITTEN_BYTE, sizeof(wanted.handle));
    wanted.byte = (unsigned char)(count++ % 255 + 1);
    return owner_call(buffer_share, wanted);
}

struct buffer owner_share(size_t size)
{
    return owner_share_inside(&(struct buffer){.size = size}, 0);
}

int owner_read_byte(const struct buffer *buffer, size_t offset)
{
    return owner_call(buffer_read, (struct buffer){.ptr = buffer->ptr, .offset = offset}).byte;
}

void owner_begin_free(const struct buffer *buffer)
{
    static struct buffer freed;
    freed = *buffer;
    expect(child_begin(owner, buffer_free, &freed, sizeof(freed)));
}

void owner_finish_free(void)
{
    expect(child_finish(owner));
}

void owner_free(const struct buffer *buffer)
{
    owner_begin_free(buffer);
    owner_finish_free();
}

pid_t owner_pid(void)
{
    return owner->pid;
}

void owner_kill(void)
{
    check_begin("the owner's death");
    child_kill(owner);
    owner = NULL;
}

/* 5.2 takes no flag, and 6.0 insists on hipIpcMemLazyEnablePeerAccess. The release is not asked
 * for, so that this can be the program's first call. */
int holder_try_open(void **ptr, const struct buffer *buffer)
{
    return hipIpcOpenMemHandle(ptr, buffer->handle, HIP_MAJOR >= 6);
}

int holder_read_byte(const void *ptr)
{
    unsigned char byte = 0;
    expect_zero(hipMemcpy(&byte, ptr, 1, HIP_COPY_DEFAULT));
    return byte;
}

void *holder_open(const struct buffer *buffer)
{
    void *ptr = NULL;
    expect_zero(holder_try_open(&ptr, buffer));
    expect_eq(holder_read_byte((char *)ptr + buffer->offset), buffer->byte);
    return ptr;
}

void holder_visit(const struct buffer *buffer)
{
    void *ptr = holder_open(buffer);
    expect_zero(hipIpcCloseMemHandle(ptr));
}

uint64_t vram_used(void)
{
    return kfdsim_find()->vram_used(0);
}

static void holder_start_device(void)
{
    void *ptr;
    expect_zero(hipSetDevice(0));
    expect_zero(hipMalloc(&ptr, FILLED_BYTES));
    expect_zero(hipMemset(ptr, 0, FILLED_BYTES));
    expect_zero(hipFree(ptr));
}

static void scenario_run(const struct scenario *scenario)
{
    expect(signal(SIGALRM, check_time_out) != SIG_ERR);
    expect(kfdsim_find());
    owner = child_start();
    is_holder = true;
    if (!scenario->cold)
        holder_start_device();
    scenario->run();
    check_begin("the owner's exit");
    if (owner)
        child_stop(owner);
    check_begin("exit");
}

int main(int argc, char **argv)
{
    static const char *const kinds[] = {
        [KIND_ORDINARY] = "ordinary", [KIND_RACE] = "race", [KIND_FACT] = "fact"};
    const struct scenario *scenario;
    if (argc > 2)
        known_hang = argv[2];
    LL_FOREACH (scenarios, scenario) {
        if (argc == 1) {
            printf("%s %s\n", scenario->name, kinds[scenario->kind]);
        } else if (strcmp(scenario->name, argv[1]) == 0) {
            scenario_run(scenario);
            return EXIT_SUCCESS;
        }
    }
    if (argc > 1)
        fprintf(stderr, "no scenario is named %s; without arguments, they are listed\n", argv[1]);
    return argc > 1 ? 2 : EXIT_SUCCESS;
}
