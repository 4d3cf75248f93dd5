/* Prints, as JSON, how many allocations and frees UCX's memory hooks saw by each route to the
 * driver. It makes one of each by each route, and knows nothing of libipccache. */
#include "linked_cuda.h"

#include <dlfcn.h>
#include <ucm/api/ucm.h>

enum {
    SIZE = 4 << 20,
    CUDA_VERSION = 12000
};

static int allocations, frees;

static void count_event(ucm_event_type_t type, ucm_event_t *event, void *unused)
{
    (void)unused;
    if (event->mem_type.size == SIZE)
        ++*(type == UCM_EVENT_MEM_TYPE_ALLOC ? &allocations : &frees);
}

static void print_route(const char *name, const char *after)
{
    printf("\"%s\": [%d, %d]%s", name, allocations, frees, after);
    allocations = frees = 0;
}

static void use_linked(void)
{
    cu_ptr ptr = NULL;
    MUST(cuMemAlloc_v2(&ptr, SIZE));
    MUST(cuMemFree_v2(ptr));
}

static void use_found(void *allocate, void *release)
{
    if (!allocate || !release)
        abort();
    cu_ptr ptr = NULL;
    MUST(((__typeof__(&cuMemAlloc_v2))allocate)(&ptr, SIZE));
    MUST(((__typeof__(&cuMemFree_v2))release)(ptr));
}

static void *proc_address(const char *name)
{
    void *function = NULL;
    MUST(cuGetProcAddress_v2(name, &function, CUDA_VERSION, 0, NULL));
    return function;
}

/* UCX's own patcher, which it does not install a header for. */
int ucm_bistro_patch(void *function, void *hook, const char *name, void **original, void *undo);

static int (*original_close)(cu_ptr ptr);
static int closes;

static int count_close(cu_ptr ptr)
{
    closes++;
    return original_close(ptr);
}

/* Another tool may patch a function that a preloaded library stands in for. */
static void print_patched_close(void *driver)
{
    static const char name[] = "cuIpcCloseMemHandle";
    MUST(ucm_bistro_patch(dlsym(driver, name), (void *)count_close, name, (void **)&original_close,
                          NULL));
    MUST(!cuIpcCloseMemHandle(NULL));
    int linked = closes;
    MUST(!((__typeof__(&cuIpcCloseMemHandle))proc_address(name))(NULL));
    printf("\"close\": [%d, %d]}\n", linked, closes - linked);
}

int main(void)
{
    cuda_start();
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    MUST(!driver);
    MUST(ucm_set_event_handler(UCM_EVENT_MEM_TYPE_ALLOC | UCM_EVENT_MEM_TYPE_FREE, 0, count_event,
                               NULL));
    fputs("{", stdout);
    use_linked();
    print_route("linked", ", ");
    use_found(dlsym(driver, "cuMemAlloc_v2"), dlsym(driver, "cuMemFree_v2"));
    print_route("dlsym", ", ");
    use_found(proc_address("cuMemAlloc"), proc_address("cuMemFree"));
    print_route("cuGetProcAddress", ", ");
    print_patched_close(driver);
    return EXIT_SUCCESS;
}
