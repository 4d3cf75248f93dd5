/* Two processes share a buffer: on the GPU if there is one, else in host memory.
 *
 *     cc demo.c $(pkg-config --cflags --libs ipccache) -ldl -o demo && ./demo
 *
 * The owner allocates and exports; the holder acquires, checks the contents and releases. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <ipccache.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    WORDS = 1 << 20
};
static uint32_t contents[WORDS];

static void require(int ok, const char *why)
{
    if (!ok) {
        fprintf(stderr, "demo: %s\n", why);
        exit(EXIT_FAILURE);
    }
}

static void check(ipccache_status_t status)
{
    require(status == IPCCACHE_SUCCESS, ipccache_last_error());
}

/* ---- The GPU. Your program just calls cudaMalloc or hipMalloc; this one looks the calls up as it
 * runs, so that it builds without a toolkit. ---- */

static int (*gpu_alloc)(void **ptr, size_t size);
static int (*gpu_free)(void *ptr);

#define FIND(function, library, name) ((library) && (*(void **)&(function) = dlsym(library, name)))

static int start_cuda(void)
{
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    int (*init)(unsigned);
    int (*retain)(void **, int);
    int (*set_current)(void *);
    void *context;
    return FIND(init, cuda, "cuInit") && FIND(retain, cuda, "cuDevicePrimaryCtxRetain") &&
           FIND(set_current, cuda, "cuCtxSetCurrent") && init(0) == 0 && retain(&context, 0) == 0 &&
           set_current(context) == 0 && FIND(gpu_free, cuda, "cuMemFree_v2") &&
           FIND(gpu_alloc, cuda, "cuMemAlloc_v2");
}

static int start_hip(const char *soname)
{
    void *hip = dlopen(soname, RTLD_NOW);
    int (*set_device)(int);
    return FIND(set_device, hip, "hipSetDevice") && set_device(0) == 0 &&
           FIND(gpu_free, hip, "hipFree") && FIND(gpu_alloc, hip, "hipMalloc");
}

static const char *start_gpu(void)
{
    if (start_cuda())
        return "CUDA device memory";
    if (start_hip("libamdhip64.so.7") || start_hip("libamdhip64.so.6") ||
        start_hip("libamdhip64.so.5"))
        return "HIP device memory";
    return "host memory (no GPU found)";
}

/* ---- The two sides ---- */

static void owner(int channel, const char *memory)
{
    void *buffer = NULL;
    if (gpu_alloc)
        require(gpu_alloc(&buffer, sizeof(contents)) == 0, "no room on the GPU");
    else
        check(ipccache_host_alloc(&buffer, sizeof(contents)));
    for (uint32_t i = 0; i < WORDS; i++)
        contents[i] = ~i;
    check(ipccache_copy(buffer, contents, sizeof(contents), IPCCACHE_SYNC));

    /* A descriptor is plain bytes: send it any way you like. */
    ipccache_desc_t desc;
    check(ipc_handle_export(&desc, buffer, sizeof(contents)));
    printf("owner:  shares %zu MiB of %s in a descriptor of %zu bytes\n", sizeof(contents) >> 20,
           memory, ipccache_desc_size(&desc));
    fflush(stdout);
    require(send(channel, &desc, ipccache_desc_size(&desc), 0) > 0, "the holder has gone");

    /* The holder has released the buffer, but still has it mapped. Revoke takes it back. */
    char done;
    require(recv(channel, &done, 1, 0) == 1, "the holder has gone");
    check(ipccache_revoke(buffer, 0, 10000));
    if (gpu_alloc)
        require(gpu_free(buffer) == 0, "cannot free the buffer");
    else
        check(ipccache_host_free(buffer));
    printf("owner:  took the buffer back and freed it\n");
}

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double time_acquires(const char *label, const ipccache_desc_t *desc, int count)
{
    ipccache_stats_t before;
    ipccache_stats_t after;
    check(ipccache_stats(&before, sizeof(before)));
    double start = now_ns();
    for (int i = 0; i < count; i++) {
        ipccache_ref_t ref;
        check(ipc_handle_acquire(&ref, desc, IPCCACHE_CURRENT_DEVICE));
        check(ipc_handle_release(&ref));
    }
    double each = (now_ns() - start) / count;
    check(ipccache_stats(&after, sizeof(after)));
    printf("holder: %-17s %9.0f ns per acquire + release (%d times, %d mapped anew)\n", label, each,
           count, (int)(after.driver_opens - before.driver_opens));
    return each;
}

static void holder(int channel)
{
    ipccache_desc_t desc;
    require(recv(channel, &desc, sizeof(desc), 0) > 0, "the owner has gone");

    /* With the cache off, each acquire maps the buffer and each release unmaps it. */
    check(ipccache_configure("ENABLE", "n"));
    double without = time_acquires("without the cache", &desc, 200);
    check(ipccache_configure("ENABLE", "y"));

    ipccache_ref_t ref;
    check(ipc_handle_acquire(&ref, &desc, IPCCACHE_CURRENT_DEVICE));
    check(ipccache_copy(contents, ref.ptr, ref.size, IPCCACHE_SYNC));
    check(ipc_handle_release(&ref));
    for (uint32_t i = 0; i < WORDS; i++)
        require(contents[i] == ~i, "the contents are wrong");

    double with = time_acquires("with the cache", &desc, 200000);
    printf("holder: the contents are right, and the cache is %.0f times as fast\n", without / with);
    fflush(stdout);

    char done = 1;
    require(send(channel, &done, 1, 0) == 1, "the owner has gone");
    recv(channel, &done, 1, 0); /* Stay until the owner hangs up. */
}

int main(void)
{
    int channel[2];
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) == 0, "cannot make a socket");
    pid_t child = fork(); /* First, since a GPU runtime does not survive a fork. */
    require(child >= 0, "cannot fork");
    const char *memory = start_gpu();
    if (child == 0) {
        close(channel[0]);
        holder(channel[1]);
        return EXIT_SUCCESS;
    }
    close(channel[1]);
    owner(channel[0], memory);
    close(channel[0]);

    int status = 0;
    require(waitpid(child, &status, 0) == child && status == 0, "the holder failed");
    return EXIT_SUCCESS;
}
