/* A process for `ipccache ps` to find. It obeys lines on stdin, and answers each with "done".
 *
 *     export FILE            shares 1 MiB of host memory or, after `gpu`, 2 MiB of the device's,
 *                            and writes the descriptor to FILE
 *     get FILE               writes the native handle of what it exported last
 *     free                   frees that
 *     plain FILE FIRST END   shares those KiB of an ordinary array
 *     use FILE               acquires and releases a descriptor
 *     hold FILE              acquires it for good
 *     open FILE              opens a native handle for good
 *     progress               calls ipccache_progress
 *     title TEXT             writes that over its last argument
 *     gpu DEVICE             starts CUDA, and makes the device current
 *     host                   goes back to exporting host memory
 *     chunk INDEX            maps a new VMM chunk of 2 MiB there, in place of any other
 *     chunks FILE FIRST END  shares those chunks */
#include "backend/cuda/bind.h"

#include <ipccache.h>

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    KIB = 1 << 10,
    HOST_SIZE = 1 << 20,
    DEVICE_SIZE = 2 << 20,
    MOST_CHUNKS = 8
};

static struct cuda_driver cu;
static int device = -1; /* while it exports host memory */
static char *last_argument;
static void *buffer;
static CUdeviceptr chunks;

static bool transfer(ipccache_desc_t *desc, const char *path, bool writing)
{
    FILE *file = fopen(path, writing ? "w" : "r");
    if (!file)
        return false;
    size_t count =
        writing ? fwrite(desc, sizeof(*desc), 1, file) : fread(desc, sizeof(*desc), 1, file);
    return fclose(file) == 0 && count == 1;
}

static bool share(const char *path, const void *ptr, size_t size)
{
    ipccache_desc_t desc = {0};
    return !ipc_handle_export(&desc, ptr, size) && transfer(&desc, path, true);
}

static bool share_new_buffer(const char *path)
{
    CUdeviceptr address;
    if (device < 0)
        return !ipccache_host_alloc(&buffer, HOST_SIZE) && share(path, buffer, HOST_SIZE);
    if (cu.cuMemAlloc(&address, DEVICE_SIZE))
        return false;
    buffer = (void *)(uintptr_t)address;
    return share(path, buffer, DEVICE_SIZE);
}

static bool choose_gpu(int ordinal)
{
    void *library = dlopen(CUDA_SONAME, RTLD_NOW);
    CUcontext context;
    device = ordinal;
    return library && !cuda_bind(&cu, dlsym, library, true) && !cu.cuInit(0) &&
           !cu.cuDevicePrimaryCtxRetain(&context, device) && !cu.cuCtxSetCurrent(context);
}

static bool map_chunk(size_t index)
{
    static bool mapped[MOST_CHUNKS];
    if (index >= MOST_CHUNKS ||
        (!chunks && cu.cuMemAddressReserve(&chunks, (size_t)MOST_CHUNKS * DEVICE_SIZE, 0, 0, 0)))
        return false;
    CUdeviceptr at = chunks + index * DEVICE_SIZE;
    if (mapped[index] && cu.cuMemUnmap(at, DEVICE_SIZE))
        return false;
    mapped[index] = true;
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    CUmemAccessDesc access = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle chunk;
    return !cu.cuMemCreate(&chunk, DEVICE_SIZE, &kind, 0) &&
           !cu.cuMemMap(at, DEVICE_SIZE, 0, chunk, 0) && !cu.cuMemRelease(chunk) &&
           !cu.cuMemSetAccess(at, DEVICE_SIZE, &access, 1);
}

static bool import(const char *verb, const char *path)
{
    ipccache_desc_t desc;
    ipccache_ref_t ref;
    if (!transfer(&desc, path, false))
        return false;
    if (strcmp(verb, "open") == 0)
        return !ipc_handle_open(&ref.ptr, desc.bytes);
    return !ipc_handle_acquire(&ref, &desc, device < 0 ? 0 : device) &&
           (strcmp(verb, "hold") == 0 || !ipc_handle_release(&ref));
}

static bool obey(const char *verb, const char *word, size_t first, size_t end)
{
    static char array[64 * KIB];
    ipccache_desc_t handle = {0};
    if (strcmp(verb, "export") == 0)
        return share_new_buffer(word);
    if (strcmp(verb, "get") == 0)
        return !ipc_handle_get(handle.bytes, buffer) && transfer(&handle, word, true);
    if (strcmp(verb, "free") == 0)
        return device < 0 ? !ipccache_host_free(buffer) : !cu.cuMemFree((uintptr_t)buffer);
    if (strcmp(verb, "plain") == 0)
        return share(word, array + first * KIB, (end - first) * KIB);
    if (strcmp(verb, "progress") == 0)
        return !ipccache_progress();
    if (strcmp(verb, "title") == 0)
        return strncpy(last_argument, word, strlen(last_argument));
    if (strcmp(verb, "gpu") == 0)
        return choose_gpu((int)strtol(word, NULL, 10));
    if (strcmp(verb, "host") == 0)
        return (device = -1);
    if (strcmp(verb, "chunk") == 0)
        return map_chunk(strtoul(word, NULL, 10));
    if (strcmp(verb, "chunks") == 0)
        return share(word, (char *)(uintptr_t)chunks + first * DEVICE_SIZE,
                     (end - first) * DEVICE_SIZE);
    return import(verb, word);
}

int main(int argc, char **argv)
{
    last_argument = argv[argc - 1];
    for (char line[128]; fgets(line, sizeof(line), stdin);) {
        char words[4][32] = {""};
        (void)sscanf(line, "%31s %31s %31s %31s", words[0], words[1], words[2], words[3]);
        if (!obey(words[0], words[1], strtoul(words[2], NULL, 10), strtoul(words[3], NULL, 10))) {
            fprintf(stderr, "actor: %s failed: %s\n", words[0], ipccache_last_error());
            return 1;
        }
        puts("done");
        fflush(stdout);
    }
    return 0;
}
