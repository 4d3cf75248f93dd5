/* A fork waits for a thread that is half-way through something that the child would inherit. The
 * test stops that thread inside a libc call until the forking thread sleeps. */
#include "child.h"

#include <link.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static _Thread_local const char *stop_in;
static atomic_bool stopped, forking;

static void stop_if_in(const char *function)
{
    if (!stop_in || strcmp(stop_in, function) != 0)
        return;
    stop_in = NULL;
    stopped = true;
    struct path stat = path_of("/proc/self/task/%d/stat", getpid());
    eventually(forking && strstr(scratch_read(stat.text), ") S "));
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved
int memfd_create(const char *name, unsigned flags)
{
    int fd = (int)syscall(SYS_memfd_create, name, flags);
    stop_if_in("memfd_create");
    return fd;
}

typedef int visitor(struct dl_phdr_info *info, size_t size, void *arg);

static int stop_in_list(struct dl_phdr_info *info, size_t size, void *arg)
{
    (void)info, (void)size, (void)arg;
    stop_if_in("dl_iterate_phdr");
    return 1;
}

int dl_iterate_phdr(visitor *visit, void *arg)
{
    int (*real)(visitor *, void *) = (int (*)(visitor *, void *))dlsym(RTLD_NEXT, __func__);
    (void)real(stop_in_list, NULL);
    return real(visit, arg);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static void use_and_stop(void *function)
{
    stop_in = function;
    use_the_library();
}

static void note_forking(void)
{
    forking = true;
}

static void inherit_nothing(void)
{
    expect_zero(count_library_fds());
    expect_eq(dl_iterate_phdr(stop_in_list, NULL), 1);
}

static void fork_beside(const char *function)
{
    expect_zero(pthread_atfork(note_forking, NULL, NULL));
    pthread_t thread = thread_start_bare(use_and_stop, (void *)function);
    eventually(stopped);
    in_child(inherit_nothing);
    thread_join(thread);
}

TEST(a_fork_waits_until_a_new_fd_is_registered)
{
    fork_beside("memfd_create");
}

TEST(a_fork_waits_for_the_search_for_vendors)
{
    fork_beside("dl_iterate_phdr");
}
