/* Where the loaded copies of HIP lie.
 *
 * libipccache calls HIP with locks held, and HIP's calls of ROCr pass through our wrappers. These
 * must not then wait for the dynamic loader, since a constructor that holds it may be waiting for
 * those locks. So they learn what they need beforehand. */
#include "hook.h"

#include <link.h>

enum {
    MAX_COPIES = 8
};

/* In the order of loading. None is unloaded once we have looked into it, so threads that race write
 * the same values. `end` is written last. */
static struct {
    const char *_Atomic start, *_Atomic end;
} copies[MAX_COPIES];

static const char *library_end(const char *start)
{
    const ElfW(Ehdr) *header = (const void *)start;
    const ElfW(Phdr) *segments = (const void *)(start + header->e_phoff);
    const char *end = start;
    for (size_t i = 0; i < header->e_phnum; i++)
        if (segments[i].p_type == PT_LOAD) /* they are in the order of their addresses */
            end = start + segments[i].p_vaddr + segments[i].p_memsz;
    return end;
}

void hip_copies_note(void)
{
    for (unsigned i = 0; i < MAX_COPIES; i++) {
        if (copies[i].end)
            continue;
        const void *function = hook_function_of_copy(HOOK_HIP_PREFIX, i, "hipGetDevice");
        Dl_info library;
        if (!function || !dladdr(function, &library))
            return;
        for (struct hook *hook = hooks; hook->name; hook++)
            if (hook->backend == IPCCACHE_BACKEND_HSA && hook_resolve(hook))
                (void)hook_target(hook, library.dli_fbase);
        copies[i].start = library.dli_fbase;
        copies[i].end = library_end(library.dli_fbase);
    }
}

const void *hip_copy_at(const void *address)
{
    for (unsigned i = 0; i < MAX_COPIES && copies[i].end; i++)
        if ((uintptr_t)address >= (uintptr_t)copies[i].start &&
            (uintptr_t)address < (uintptr_t)copies[i].end)
            return copies[i].start;
    return NULL;
}
