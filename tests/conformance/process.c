/* The library as a guest in a process: fork, exit, dlclose, signals, fds and idleness. */
#include "harness/gate.h"
#include "harness/test.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    OWN_STATUS = 7
};

/* A process that is both an owner and a holder, with something in use. */
struct guest {
    struct shared theirs[2], host, mine;
    ipccache_ref_t ref;
    void *ptr;
};

static struct guest offer(struct peer *owner)
{
    return (struct guest){.theirs = {share(owner, BLOCK), share(owner, BLOCK)},
                          .host = share_kind(owner, BLOCK, MEMORY_HOST)};
}

static void settle_in(void *arg)
{
    struct guest *guest = arg;
    guest->mine = share(NULL, BLOCK);
    guest->ref = hold(NULL, &guest->theirs[0]);
    expect_ok(ipc_handle_open(&guest->ptr, guest->theirs[0].handle));
    touch(NULL, &guest->theirs[1]);
}

static void give_back(struct guest *guest)
{
    expect_ok(ipc_handle_release(&guest->ref));
    expect_ok(ipc_handle_close(guest->ptr));
}

static void be_empty(void *arg)
{
    struct guest *guest = arg;
    ipccache_stats_t now = stats();
    expect_zero(now.hits + now.misses + now.mappings + now.exports);
    expect_status(ipc_handle_release(&guest->ref), IPCCACHE_ERR_INVALID);
    expect_status(ipc_handle_close(guest->ptr), IPCCACHE_ERR_INVALID);
    expect_zero(count_library_fds());
    expect_ok(ipccache_trim());
    /* No driver works after a fork, but host memory does. */
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &guest->host.desc, IPCCACHE_CURRENT_DEVICE));
    expect_eq(ref.size, BLOCK);
    let_go(NULL, ref);
}

TEST(a_forked_child_starts_empty_and_leaves_its_parent_as_it_was)
{
    struct peer *owner = peer_start();
    struct guest guest = offer(owner);
    settle_in(&guest);
    size_t files = scratch_count_files(scratch_path("ipccache").text);
    in_forked_child(be_empty, &guest, _exit);
    eventually(scratch_count_files(scratch_path("ipccache").text) == files); /* it left its own */
    expect_contents(guest.ptr, &guest.theirs[0]);
    give_back(&guest);
    touch(owner, &guest.mine);
    expect_ok(share_revoke(owner, &guest.theirs[1], PATIENCE_MS, NULL));
    expect_eq(stats().mappings, 1);
}

static void miss_afresh(void *arg)
{
    touch(NULL, arg);
    expect_eq(stats().driver_opens, 1);
}

TEST(a_forked_child_starts_empty_in_a_program_that_has_no_thread_key_left, .needs = CAP_HOST)
{
    for (pthread_key_t key; pthread_key_create(&key, NULL) == 0;)
        continue;
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    in_forked_child(miss_afresh, &buffer, exit);
}

static void be_another_process(void *arg)
{
    const struct shared *parents = arg;
    ipccache_ref_t ref = hold(NULL, parents);
    expect_eq(stats().driver_opens, 1);
    let_go(NULL, ref);
    struct shared mine = share(NULL, BLOCK);
    ipccache_desc_info_t infos[2];
    expect_ok(ipccache_desc_info(&infos[0], sizeof(infos[0]), &parents->desc));
    expect_ok(ipccache_desc_info(&infos[1], sizeof(infos[1]), &mine.desc));
    expect(infos[0].owner != infos[1].owner && !infos[0].own && infos[1].own);
}

TEST(a_forked_child_has_its_own_identity_and_its_exit_spares_the_parents_files, .needs = CAP_HOST)
{
    struct shared buffer = share(NULL, BLOCK);
    size_t files = scratch_count_files(scratch_path("ipccache").text);
    in_forked_child(be_another_process, &buffer, exit);
    expect_eq(scratch_count_files(scratch_path("ipccache").text), files);
    touch_handle(peer_start(), &buffer);
}

static atomic_bool stop_churning;

static void churn(void *arg)
{
    const struct shared *buffer = arg;
    while (!stop_churning) {
        ipccache_ref_t ref;
        ipccache_status_t status = ipc_handle_acquire(&ref, &buffer->desc, 0);
        if (status == IPCCACHE_SUCCESS)
            (void)ipc_handle_release(&ref);
        else
            expect_error("exit");
#ifndef __SANITIZE_ADDRESS__ /* Its allocator's locks do not survive a fork. */
        (void)ipccache_trim();
#endif
        sched_yield();
    }
}

static void use_both_sides(void *arg)
{
    touch(NULL, arg);
    struct shared mine = share(NULL, BLOCK);
    expect_ok(ipccache_revoke(mine.ptr, 0, PATIENCE_MS));
}

TEST(a_fork_beside_busy_threads_leaves_the_child_no_lock_held, .needs = CAP_HOST)
{
    struct shared buffer = share(peer_start(), BLOCK);
    pthread_t thread = thread_start(churn, &buffer);
    eventually(stats().driver_opens > 0 && stats().hits + stats().misses > 1);
    for (unsigned long round = test_rounds(10, 1000); round > 0; round--)
        in_forked_child(use_both_sides, &buffer, exit);
    stop_churning = true;
    thread_join(thread);
}

static void exit_with_own_status(void *unused)
{
    (void)unused;
    exit(OWN_STATUS);
}

static void expect_clean_exit(struct peer *peer, size_t other_files)
{
    peer_send(peer, exit_with_own_status, NULL, 0);
    expect_eq(peer_wait_exit(peer), OWN_STATUS);
    expect_eq(scratch_count_files(scratch_path("ipccache").text), other_files);
}

/* Settles `peer` in, lets `then` loose in it, and has it exit. */
static void exit_after(struct peer *peer, peer_fn *first, peer_fn *then)
{
    struct guest guest = offer(NULL);
    size_t files = scratch_count_files(scratch_path("ipccache").text);
    if (first)
        peer_run(peer, first);
    peer_call(peer, settle_in, &guest);
    touch(NULL, &guest.mine);
    if (then)
        peer_call(peer, then, &guest);
    expect_clean_exit(peer, files);
    expect_ok(ipccache_revoke(guest.theirs[0].ptr, 0, PATIENCE_MS));
    eventually(stats().mappings == 0);
}

TEST(exit_with_mappings_open_gives_the_programs_status_and_leaves_no_file)
{
    exit_after(peer_start(), NULL, NULL);
}

static void evict_the_idle(void)
{
    expect_ok(ipccache_configure("MAX_MAPPINGS", "0"));
}

static void start_an_endless_close(void *unused)
{
    (void)unused;
    DRIVER(hold)(kit->close_call, true);
    expect_ok(ipccache_configure("TIMEOUT", "1s"));
    evict_the_idle();
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) > 0);
}

TEST(exit_does_not_wait_for_a_close_that_never_ends, .needs = CAP_DOUBLE)
{
    exit_after(peer_start(), NULL, start_an_endless_close);
}

static void start_a_close_behind_a_kernel(void *unused)
{
    (void)unused;
    void *stream = NULL;
    expect_zero(kit->stream_create(&stream));
    expect_zero(kit->launch_spin(stream, 1600));
    evict_the_idle();
    sleep_ms(50);
}

TEST(exit_beside_a_close_that_waits_for_a_kernel_is_clean, .needs = CAP_KERNELS)
{
    exit_after(peer_start(), NULL, start_a_close_behind_a_kernel);
}

static void start_a_close_behind_an_endless_kernel(void *unused)
{
    (void)unused;
    (void)gate_shut();
    expect_ok(ipccache_configure("TIMEOUT", "1s"));
    evict_the_idle();
    sleep_ms(50);
}

TEST(exit_beside_a_close_that_waits_for_an_endless_kernel_is_clean, .needs = CAP_HIP)
{
    exit_after(peer_start(), NULL, start_a_close_behind_an_endless_kernel);
}

static struct guest lasting;

static void keep_a_thread_busy(void *arg)
{
    lasting = *(struct guest *)arg;
    expect_zero(pthread_detach(thread_start(churn, &lasting.theirs[1])));
    uint64_t calls = stats().hits + stats().misses;
    eventually(stats().hits + stats().misses > calls + 2);
}

TEST(exit_beside_a_thread_that_keeps_calling_is_clean)
{
    exit_after(peer_start(), NULL, keep_a_thread_busy);
}

static void call_after_the_vendor_has_gone(void)
{
    ipccache_ref_t ref;
    ipccache_desc_t desc;
    if (ipc_handle_acquire(&ref, &lasting.theirs[1].desc, IPCCACHE_CURRENT_DEVICE) ==
        IPCCACHE_SUCCESS)
        let_go(NULL, ref);
    give_back(&lasting);
    (void)ipc_handle_export(&desc, lasting.mine.ptr, 1);
    (void)ipccache_revoke(lasting.mine.ptr, 0, 0);
    (void)ipccache_trim();
    (void)ipccache_progress();
    sleep_ms(150); /* long enough for the next round of polling */
}

static void start_the_vendor_after_a_handler(void *unused)
{
    (void)unused;
    expect_zero(atexit(call_after_the_vendor_has_gone));
    kit_start();
}

static void remember(void *arg)
{
    lasting = *(struct guest *)arg;
}

TEST(an_exit_handler_may_call_the_library_after_the_vendor_has_gone)
{
    exit_after(peer_start(.no_vendor = true), start_the_vendor_after_a_handler, remember);
}

static void revoke_for_ever(void)
{
    (void)ipccache_revoke(lasting.mine.ptr, 0, -1);
}

static void start_the_vendor_after_a_revoking_handler(void *unused)
{
    (void)unused;
    expect_zero(atexit(revoke_for_ever));
    kit_start();
}

static void exit_impatiently(void *arg)
{
    lasting.mine = *(struct shared *)arg;
    expect_ok(ipccache_configure("TIMEOUT", "100ms"));
    exit(OWN_STATUS);
}

/* As the static destructors of two ranks' allocators would. Manual closing keeps the one that exits
 * last from serving the other first. */
TEST(two_exit_handlers_that_revoke_each_others_memory_do_not_hang,
     .in.env = {"IPCCACHE_CLOSE=manual"})
{
    struct peer *ranks[] = {peer_start(.no_vendor = true), peer_start(.no_vendor = true)};
    struct shared buffers[2];
    for (size_t i = 0; i < 2; i++) {
        peer_run(ranks[i], start_the_vendor_after_a_revoking_handler);
        buffers[i] = share(ranks[i], BLOCK);
    }
    for (size_t i = 0; i < 2; i++)
        touch(ranks[i], &buffers[1 - i]);
    for (size_t i = 0; i < 2; i++)
        peer_begin(ranks[i], exit_impatiently, &buffers[i]);
    for (size_t i = 0; i < 2; i++)
        expect_eq(peer_wait_exit(ranks[i]), OWN_STATUS);
}

/* This program is linked to the library, so only a copy of it could be unloaded. */
static void *load_a_copy(void)
{
    Dl_info library;
    expect(dladdr(ipccache_version(), &library));
    struct path copy = scratch_path("copy.so");
    int from = open(library.dli_fname, O_RDONLY | O_CLOEXEC);
    int to = open(copy.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0700);
    expect(from >= 0 && to >= 0);
    while (sendfile(to, from, NULL, MIB) > 0)
        continue;
    close(from);
    close(to);
    void *handle = dlopen(copy.text, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        fail_test("%s", dlerror());
    return handle;
}

#define IN(library, name) ((__typeof__(&(name)))dlsym(library, #name))

static void use_and_unload(void *arg)
{
    struct shared *buffers = arg;
    void *library = load_a_copy();
    ipccache_ref_t refs[2];
    for (size_t i = 0; i < 2; i++)
        expect_ok(IN(library, ipc_handle_acquire)(&refs[i], &buffers[i].desc, 0));
    expect_ok(IN(library, ipc_handle_release)(&refs[0]));
    static char plain[16];
    ipccache_desc_t desc;
    expect_ok(IN(library, ipc_handle_export)(&desc, plain, sizeof(plain)));
    expect_zero(stats().mappings);
    expect_zero(dlclose(library));
    expect_contents(refs[1].ptr, &buffers[1]);
}

static void unload_in_a_thread(void *arg)
{
    thread_join(thread_start(use_and_unload, arg));
}

TEST(the_library_survives_dlclose_with_mappings_open, .needs = CAP_HOST)
{
    struct peer *holder = peer_start();
    struct shared buffers[] = {share(NULL, BLOCK), share(NULL, BLOCK)};
    size_t files = scratch_count_files(scratch_path("ipccache").text);
    peer_call(holder, unload_in_a_thread, &buffers);
    expect_ok(ipccache_revoke(buffers[0].ptr, 0, PATIENCE_MS));
    share_again(NULL, &buffers[0]);
    expect_clean_exit(holder, files);
}

/* Starts every thread that an owner and a holder have. */
static void use_everything(void)
{
    struct peer *other = peer_start();
    struct guest guest = offer(other);
    settle_in(&guest);
    touch(other, &guest.mine);
    give_back(&guest);
    expect_ok(share_revoke(other, &guest.theirs[1], PATIENCE_MS, NULL));
    expect(library_threads().count > 0);
}

TEST(the_librarys_threads_take_no_signal_and_it_installs_no_handler, .needs = CAP_HOST)
{
    struct sigaction before[32] = {0};
    for (int number = 1; number < 32; number++)
        sigaction(number, NULL, &before[number]);
    use_everything();
    for (int number = 1; number < 32; number++) {
        struct sigaction now = {0};
        sigaction(number, NULL, &now);
        expect(now.sa_handler == before[number].sa_handler);
    }
    /* Any thread that left it unblocked would take it, and the process would die. */
    sigset_t terminate;
    sigset_t mask;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    expect_zero(pthread_sigmask(SIG_BLOCK, &terminate, &mask));
    expect(!sigismember(&mask, SIGTERM));
    expect_zero(kill(getpid(), SIGTERM));
    sleep_ms(50);
    expect_eq(sigtimedwait(&terminate, NULL, &(struct timespec){0}), SIGTERM);
}

static atomic_uint alarms;

static void count_alarm(int number)
{
    (void)number;
    alarms++;
}

static void start_alarms(void)
{
    expect_zero(sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_alarm}, NULL));
    expect_zero(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL));
}

static void stop_alarms(void)
{
    expect_zero(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL));
}

TEST(a_storm_of_signals_cuts_no_call_short, .needs = CAP_HOST)
{
    struct peer *other = peer_start();
    struct shared *theirs = share_many(other, 100, SAMPLE);
    struct shared mine = share(NULL, BLOCK);
    ipccache_ref_t ref = hold(other, &mine);
    start_alarms();
    for (size_t i = 0; i < 100; i++)
        touch(NULL, &theirs[i]);
    uint64_t started_ms = now_ms();
    expect(ipccache_revoke(mine.ptr, 0, 100) != IPCCACHE_SUCCESS);
    expect(now_ms() - started_ms >= 100);
    stop_alarms();
    expect(alarms > 0);
    let_go(other, ref);
}

struct buffers {
    struct shared each[16];
};

/* All are held at once, so that no refused open is tried again for an idle mapping's close. */
static void hold_all_and_trim(void *arg)
{
    struct buffers *buffers = arg;
    ipccache_ref_t refs[COUNT_OF(buffers->each)];
    for (size_t i = 0; i < COUNT_OF(refs); i++)
        expect_ok(ipc_handle_acquire(&refs[i], &buffers->each[i].desc, 0));
    for (size_t i = 0; i < COUNT_OF(refs); i++)
        expect_ok(ipc_handle_release(&refs[i]));
    expect_ok(ipccache_trim());
}

static struct buffers share_buffers(struct peer *owner)
{
    struct buffers buffers;
    memcpy(buffers.each, share_many(owner, COUNT_OF(buffers.each), BLOCK), sizeof(buffers.each));
    return buffers;
}

TEST(a_storm_of_signals_fails_no_open)
{
    struct buffers buffers = share_buffers(peer_start());
    hold_all_and_trim(&buffers); /* The vendor's start-up is not under test. */
    start_alarms();
    while (alarms < 200)
        hold_all_and_trim(&buffers);
    stop_alarms();
}

/* A stop ends a wait on a socket that has a timeout, as a signal does, and cannot be blocked. */
TEST(stopping_and_continuing_a_holder_fails_no_open)
{
    struct buffers buffers = share_buffers(peer_start());
    struct peer *holder = peer_start();
    peer_call(holder, hold_all_and_trim, &buffers);
    for (int stops = 0; stops < 300;) {
        peer_begin(holder, hold_all_and_trim, &buffers);
        for (; stops < 300 && !peer_answers_within(holder, 1); stops++) {
            peer_stop(holder);
            peer_continue(holder);
        }
        peer_finish(holder);
        stops++;
    }
}

static unsigned count_inheritable_fds(void)
{
    unsigned count = 0;
    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFD) == 0;
    return count;
}

TEST(every_fd_is_closed_on_exec, .needs = CAP_HOST)
{
    unsigned before = count_inheritable_fds();
    use_everything();
    expect_eq(count_inheritable_fds(), before);
}

/* Longer than any timer of the library that repeats. */
static bool threads_rest(void)
{
    unsigned long wakes = library_threads().wakes;
    sleep_ms(1100);
    return library_threads().wakes == wakes;
}

TEST(no_thread_wakes_once_nothing_is_shared)
{
    use_everything();
    memory_free_all();
    expect_ok(ipccache_trim());
    eventually(stats().exports == 0);
    if (library_threads().wakes == 0)
        skip_test("this kernel does not count context switches");
    sleep_ms(100);
    eventually(threads_rest());
}

static void use_only_host_memory(void *arg)
{
    struct guest *guest = arg;
    ipccache_ref_t ref;
    ipccache_desc_t desc;
    void *ptr;
    expect_status(ipc_handle_acquire(&ref, &guest->theirs[0].desc, 0), IPCCACHE_ERR_NO_BACKEND);
    expect_status(ipc_handle_open(&ptr, guest->theirs[0].handle), IPCCACHE_ERR_NO_BACKEND);
    expect_ok(acquire_status(NULL, &guest->host));
    expect_ok(ipc_handle_export(&desc, memory_alloc(1, MEMORY_HOST), 1));
    expect_zero(count_maps("libcuda") + count_maps("libamdhip64") + count_maps("libze_"));

    kit_start();
    touch(NULL, &guest->theirs[0]);
    exit(OWN_STATUS);
}

TEST(the_library_starts_no_vendor_and_finds_one_that_the_program_starts_later, .needs = CAP_GPU)
{
    struct peer *late = peer_start(.no_vendor = true);
    struct guest guest = offer(NULL);
    peer_begin(late, use_only_host_memory, &guest);
    expect_eq(peer_wait_exit(late), OWN_STATUS);
}

TEST(ordinary_use_prints_nothing)
{
    use_everything();
    expect_status(ipc_handle_close(NULL), IPCCACHE_ERR_INVALID);
    expect(!strstr(peer_output(NULL), "ipccache"));
}
