/* Prints the stack of a thread that crashes, since a machine with a GPU often has no debugger. */
#include "harness/expect.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <unistd.h>

static const int fatal[] = {SIGABRT, SIGSEGV, SIGBUS};

static void print_stack(int number)
{
    void *frames[64];
    backtrace_symbols_fd(frames, backtrace(frames, COUNT_OF(frames)), STDERR_FILENO);
    raise(number);
}

__attribute__((constructor)) static void print_stack_on_crash(void)
{
    void *frame;
    backtrace(&frame, 1); /* Its first call loads a library. */
    const struct sigaction action = {.sa_handler = print_stack, .sa_flags = (int)SA_RESETHAND};
    for (size_t i = 0; i < COUNT_OF(fatal); i++)
        sigaction(fatal[i], &action, NULL);
}

/* The library's threads block every signal, and a fault in one would end the process with no trace.
 */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved
int pthread_sigmask(int how, const sigset_t *set, sigset_t *old)
{
    sigset_t others;
    if (set && how != SIG_UNBLOCK) {
        others = *set;
        for (size_t i = 0; i < COUNT_OF(fatal); i++)
            sigdelset(&others, fatal[i]);
        set = &others;
    }
    return ((__typeof__(&pthread_sigmask))dlsym(RTLD_NEXT, "pthread_sigmask"))(how, set, old);
}
