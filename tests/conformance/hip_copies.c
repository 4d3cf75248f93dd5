/* Finding the right HIP: among several copies, and not in a forked child. */
#include "harness/test.h"
#include "kits/hip.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

struct copies {
    struct path paths[2]; /* in the order of loading */
    size_t started;
};

static struct path copy_as_in_a_wheel(const char *original)
{
    struct path path = scratch_path("libamdhip64-0123abcd.so");
    int from = open(original, O_RDONLY | O_CLOEXEC);
    int to = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0700);
    ssize_t sent;
    while ((sent = sendfile(to, from, NULL, 1 << 30)) > 0)
        continue;
    expect_zero(sent);
    close(from);
    close(to);
    return path;
}

static void query_beside_an_idle_copy(void *arg)
{
    const struct copies *copies = arg;
    void *libraries[COUNT_OF(copies->paths)];
    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        expect(libraries[i] = dlopen(copies->paths[i].text, RTLD_LAZY));
    expect(libraries[0] != libraries[1]);
    void *ptr;
    expect_zero(
        ((int (*)(void **, size_t))dlsym(libraries[copies->started], "hipMalloc"))(&ptr, BLOCK));
    ipccache_memory_info_t info;
    expect_ok(ipccache_query(&info, sizeof(info), ptr, BLOCK));
    expect_eq(info.kind, IPCCACHE_KIND_DEVICE);
}

TEST(of_two_copies_of_hip_the_started_one_is_used, .needs = CAP_HIP)
{
    Dl_info original;
    expect(dladdr((void *)hip_api.hipMalloc, &original));
    struct copies copies = {
        {path_of("%s", original.dli_fname), copy_as_in_a_wheel(original.dli_fname)}, 0};
    for (; copies.started < COUNT_OF(copies.paths); copies.started++) {
        struct peer *peer = peer_start(.no_vendor = true);
        peer_call(peer, query_beside_an_idle_copy, &copies);
        peer_kill(peer);
    }
}

TEST(a_forked_child_is_refused_though_its_parent_never_used_the_library, .needs = CAP_HIP)
{
    if (!hip_from(6, 0))
        skip_test("the ROCr of HIP 5 does not show that it has been forked");
    struct shared buffer = share(peer_start(), BLOCK);
    pid_t child = fork();
    if (child == 0) {
        ipccache_ref_t ref;
        expect_status(ipc_handle_acquire(&ref, &buffer.desc, 0), IPCCACHE_ERR_NO_BACKEND);
        if (!kit_has(CAP_DOUBLE)) /* which has no kernel driver to ask */
            expect_error("forked");
        _exit(0);
    }
    int status;
    expect_eq(waitpid(child, &status, 0), child);
    expect_zero(status);
    touch(NULL, &buffer);
}
