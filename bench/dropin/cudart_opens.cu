/* A CUDA runtime program opens one handle 1,000 times, and then makes the usual mistakes. Knows
 * nothing of libipccache; prints one JSON object. */
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static const size_t size = 64 << 20;
static const int opens = 1000;
static const int byte = 0x5a;
static const int kernel_ms = 100;

#define MUST(condition)                                                                            \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s: %s\n", #condition, cudaGetErrorName(cudaGetLastError()));         \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

__device__ int matches;

__global__ void check(const char *memory)
{
    matches += memory[0] == byte && memory[size - 1] == byte;
}

__global__ void nap()
{
    for (int slept_ms = 0; slept_ms < kernel_ms; slept_ms++)
        __nanosleep(1000000);
}

static double now_us()
{
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double, std::micro>(now).count();
}

static int own(int link)
{
    void *memory;
    cudaIpcMemHandle_t handle;
    MUST(!cudaMalloc(&memory, size) && !cudaMemset(memory, byte, size));
    MUST(!cudaDeviceSynchronize() && !cudaIpcGetMemHandle(&handle, memory));
    MUST(write(link, &handle, sizeof(handle)) == sizeof(handle));
    MUST(read(link, &handle, 1) == 0);
    return cudaFree(memory);
}

static cudaError_t open_handle(void **memory, const cudaIpcMemHandle_t &handle)
{
    return cudaIpcOpenMemHandle(memory, handle, cudaIpcMemLazyEnablePeerAccess);
}

/* Prints what the program can see of the calls, which must not depend on the preload library. */
static void print_behaviour(const cudaIpcMemHandle_t &handle)
{
    void *memory, *own_memory;
    cudaStream_t stream;
    MUST(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    MUST(!open_handle(&memory, handle));
    nap<<<1, 1, 0, stream>>>();
    MUST(!cudaIpcCloseMemHandle(memory));
    printf("\"behaviour\": {\"close_waited\": %d", cudaStreamQuery(stream) == cudaSuccess);
    printf(", \"second_close\": %d", cudaIpcCloseMemHandle(memory));
    printf(", \"last_error\": %d", cudaGetLastError());
    printf(", \"bad_flag\": %d", cudaIpcOpenMemHandle(&memory, handle, 0));
    printf(", \"zero_handle\": %d", open_handle(&memory, cudaIpcMemHandle_t()));

    cudaIpcMemHandle_t own_handle;
    MUST(!cudaMalloc(&own_memory, size) && !cudaIpcGetMemHandle(&own_handle, own_memory));
    printf(", \"own_handle\": %d", open_handle(&memory, own_handle));
    printf(", \"close_own\": %d", cudaIpcCloseMemHandle(own_memory));
    printf(", \"huge_allocation\": %d", cudaMalloc(&memory, size << 20));

    MUST(!open_handle(&memory, handle) && !cudaIpcCloseMemHandle(memory));
    printf(", \"reset\": %d", cudaDeviceReset());
    char last = 0;
    MUST(!open_handle(&memory, handle));
    MUST(!cudaMemcpy(&last, (char *)memory + size - 1, 1, cudaMemcpyDeviceToHost));
    printf(", \"after_reset\": [%d, %d]}", last, cudaIpcCloseMemHandle(memory));
}

/* With any argument it makes the mistakes too. */
int main(int argc, char **)
{
    int link[2];
    MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, link) == 0);
    const pid_t owner = fork();
    close(link[owner != 0]);
    if (owner == 0)
        return own(link[1]);

    cudaIpcMemHandle_t handle;
    MUST(read(link[0], &handle, sizeof(handle)) == sizeof(handle));
    double spent_us = 0;
    for (int i = 0; i < opens; i++) {
        void *memory;
        const double start = now_us();
        MUST(!open_handle(&memory, handle));
        const double opened = now_us();
        check<<<1, 1>>>((const char *)memory);
        MUST(!cudaDeviceSynchronize());
        const double used = now_us();
        MUST(!cudaIpcCloseMemHandle(memory));
        if (i > 0) /* The first open also starts the runtime. */
            spent_us += opened - start + now_us() - used;
    }
    int right;
    MUST(!cudaMemcpyFromSymbol(&right, matches, sizeof(right)));
    printf("{\"right\": %s, \"pair_us\": %.2f, \"opens\": %d%s", right == opens ? "true" : "false",
           spent_us / (opens - 1), opens, argc > 1 ? ", " : "");
    if (argc > 1)
        print_behaviour(handle);
    puts("}");

    int status;
    close(link[0]);
    return waitpid(owner, &status, 0) != owner || status != 0;
}
