/* Our dlsym: hands out the wrappers to programs that look the vendor's functions up by name.
 *
 * Allocation and free are the exception. Memory hooks, such as UCX's, patch the code that dlsym
 * gives them, and must see every call, also those that do not pass through us; so they get the
 * vendor's.
 *
 * glibc takes the meaning of RTLD_NEXT and RTLD_DEFAULT from the return address. So the entry point
 * only picks a function and jumps to it, with the caller's return address still in place. */
#include "hook.h"

#include <dlfcn.h>

EARLY static struct hook *hook_named(const char *name)
{
    for (struct hook *hook = hooks; hook->name; hook++) {
        size_t i = 0;
        while (name[i] && name[i] == hook->name[i])
            i++;
        if (name[i] == hook->name[i])
            return hook;
    }
    return NULL;
}

static bool is_in_libipccache(const void *address)
{
    /* The address of data, since that of a function may be a stub in the program. */
    Dl_info ours;
    Dl_info theirs;
    return dladdr(ipccache_version(), &ours) && dladdr(address, &theirs) &&
           ours.dli_fbase == theirs.dli_fbase;
}

/* The program's own lookup comes last, so that dlerror speaks of that one. */
static void *dlsym_hooked(void *library, const char *name)
{
    struct hook *hook = hook_named(name);
    bool resolved = hook_resolve(hook);
    void *found = next_dlsym()(library, name);
    if (resolved && hook->hidden_from_dlsym)
        return found == hook->linked_entry ? hook_target(hook, __builtin_return_address(0)) : found;
    if (resolved && found == hook->vendor)
        return hook_entry_for_vendor(hook);
    if (resolved || found != hook->linked_entry)
        return found;
    /* A program that probes for a vendor must not take our wrapper for it, so the search goes on
     * behind this library. A tail call would start it from the caller. */
    void *volatile behind = next_dlsym()(RTLD_NEXT, name);
    return behind;
}

dlsym_fn dlsym_route(void *library, const char *name, const void *caller);

EARLY __attribute__((used)) dlsym_fn dlsym_route(void *library, const char *name,
                                                 const void *caller)
{
    const struct hook *hook = hook_named(name);
    if (hook && hook->frees && !is_in_libipccache(caller))
        frees_note_lookup(name, caller);
    if (!hook || library == RTLD_NEXT)
        return next_dlsym();
    /* libipccache comes by here with no lock held, before it first calls a copy of HIP. */
    if (hook->backend == IPCCACHE_BACKEND_HIP)
        hip_copies_note();
    return is_in_libipccache(caller) ? next_dlsym() : dlsym_hooked;
}

#if defined(__x86_64__)
#define DLSYM_BODY                                                                                 \
    "endbr64\n"                                                                                    \
    "mov (%rsp), %rdx\n"                                                                           \
    "sub $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset 24\n"                                                                  \
    "mov %rdi, (%rsp)\n"                                                                           \
    "mov %rsi, 8(%rsp)\n"                                                                          \
    "call dlsym_route\n"                                                                           \
    "mov (%rsp), %rdi\n"                                                                           \
    "mov 8(%rsp), %rsi\n"                                                                          \
    "add $24, %rsp\n"                                                                              \
    ".cfi_adjust_cfa_offset -24\n"                                                                 \
    "jmp *%rax\n"
#elif defined(__aarch64__)
/* hint 34 is "bti c", and a jump through x16 may land on one. */
#define DLSYM_BODY                                                                                 \
    "hint 34\n"                                                                                    \
    "stp x29, x30, [sp, -32]!\n"                                                                   \
    ".cfi_def_cfa_offset 32\n"                                                                     \
    ".cfi_offset x29, -32\n"                                                                       \
    ".cfi_offset x30, -24\n"                                                                       \
    "mov x29, sp\n"                                                                                \
    "stp x0, x1, [sp, 16]\n"                                                                       \
    "mov x2, x30\n"                                                                                \
    "bl dlsym_route\n"                                                                             \
    "mov x16, x0\n"                                                                                \
    "ldp x0, x1, [sp, 16]\n"                                                                       \
    "ldp x29, x30, [sp], 32\n"                                                                     \
    ".cfi_restore x29\n"                                                                           \
    ".cfi_restore x30\n"                                                                           \
    ".cfi_def_cfa_offset 0\n"                                                                      \
    "br x16\n"
#else
#error "The preload library supports x86-64 and aarch64."
#endif

__asm__(".pushsection .text\n"
        ".balign 16\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        "dlsym:\n"
        ".cfi_startproc\n" DLSYM_BODY ".cfi_endproc\n"
        ".size dlsym, . - dlsym\n"
        ".popsection\n");
