/* A breakpoint on memory, made of mprotect and a handler for SIGSEGV. */
#include "pause.h"

#include "harness/expect.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

static struct pause_point point;
static uintptr_t start, end;
static pthread_t thread;
static _Thread_local volatile bool is_chosen;
static atomic_bool paused, resumed;

/* Another thread that touches the pages waits for the chosen one to lift the protection. */
static void on_fault(int number, siginfo_t *info, void *context)
{
    (void)context;
    int saved = errno;
    uintptr_t address = (uintptr_t)info->si_addr;
    if (address < start || address >= end) {
        (void)signal(number, SIG_DFL);
        return;
    }
    if (is_chosen) {
        expect_zero(mprotect((void *)start, end - start, point.protection));
        paused = true;
    }
    eventually(atomic_load(is_chosen ? &resumed : &paused));
    errno = saved;
}

static void run_chosen(void *unused)
{
    (void)unused;
    if (point.prepare)
        point.prepare(point.arg);
    is_chosen = true;
    expect_zero(mprotect((void *)start, end - start, point.only_writes ? PROT_READ : PROT_NONE));
    point.call(point.arg);
    expect(paused);
}

void pause_thread_at(struct pause_point chosen)
{
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    point = chosen;
    start = (uintptr_t)point.ptr / page * page;
    end = ((uintptr_t)point.ptr + point.size + page - 1) / page * page;
    paused = resumed = false;
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    expect_zero(sigaction(SIGSEGV, &action, NULL));
    thread = thread_start(run_chosen, NULL);
    eventually(atomic_load(&paused));
}

void pause_end(void)
{
    resumed = true;
    thread_join(thread);
}
