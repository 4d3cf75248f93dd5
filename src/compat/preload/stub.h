/* A function that another tool can patch.
 *
 * UCX hooks a function by moving its first instructions elsewhere and writing a jump over them. It
 * can move the kinds of instruction that a driver's functions begin with, but not all that a
 * compiler emits. So a stub sets a scratch register for 20 bytes, and then jumps to `target`. */
#ifndef IPCCACHE_PRELOAD_STUB_H
#define IPCCACHE_PRELOAD_STUB_H

#if defined(__x86_64__)
#define STUB_JUMP ".rept 4\n mov $0, %eax\n .endr\n jmp "
#elif defined(__ARM_FEATURE_BTI_DEFAULT)
#define STUB_JUMP "hint 34\n .rept 5\n mov x9, 0\n .endr\n b "
#else
#define STUB_JUMP ".rept 5\n mov x9, 0\n .endr\n b "
#endif

/* The arguments are strings. `visibility` is empty, or a directive such as .hidden. */
/* clang-format off */
#define PATCHABLE_STUB(name, visibility, target)                                                   \
    __asm__(".pushsection .text\n .balign 16\n .globl " name "\n" visibility "\n"                  \
            ".type " name ", %function\n" name ":\n .cfi_startproc\n" STUB_JUMP target "\n"        \
            ".cfi_endproc\n .size " name ", . - " name "\n .popsection\n");
/* clang-format on */

#endif
