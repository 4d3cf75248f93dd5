/* The tests' kernels, each for one thread. A real driver compiles this text; the double knows the
 * kernels by their names:
 *
 *   spin(uint64_t nanoseconds)
 *   wait_flag(uint32_t *flag)                    until it is not 0
 *   set_flag(uint32_t *flag)                     to 1
 *   fill(void *dst, uint64_t size, uint32_t byte)
 *   copy(void *dst, const void *src, uint64_t size)
 */
#ifndef DOUBLE_CUDA_KERNELS_H
#define DOUBLE_CUDA_KERNELS_H

static const char test_kernels_ptx[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"

    ".visible .entry spin(.param .u64 nanoseconds) {\n"
    "  .reg .u64 %end, %now;\n"
    "  .reg .pred %again;\n"
    "  ld.param.u64 %end, [nanoseconds];\n"
    "  mov.u64 %now, %globaltimer;\n"
    "  add.u64 %end, %end, %now;\n"
    "LOOP:\n"
    "  mov.u64 %now, %globaltimer;\n"
    "  setp.lt.u64 %again, %now, %end;\n"
    "  @%again bra LOOP;\n"
    "  ret;\n"
    "}\n"

    ".visible .entry wait_flag(.param .u64 flag) {\n"
    "  .reg .u64 %at;\n"
    "  .reg .u32 %value;\n"
    "  .reg .pred %again;\n"
    "  ld.param.u64 %at, [flag];\n"
    "LOOP:\n"
    "  ld.volatile.u32 %value, [%at];\n"
    "  setp.eq.u32 %again, %value, 0;\n"
    "  @%again bra LOOP;\n"
    "  ret;\n"
    "}\n"

    ".visible .entry set_flag(.param .u64 flag) {\n"
    "  .reg .u64 %at;\n"
    "  ld.param.u64 %at, [flag];\n"
    "  st.volatile.u32 [%at], 1;\n"
    "  ret;\n"
    "}\n"

    ".visible .entry fill(.param .u64 dst, .param .u64 size, .param .u32 byte) {\n"
    "  .reg .u64 %at, %end;\n"
    "  .reg .u32 %value;\n"
    "  .reg .pred %done;\n"
    "  ld.param.u64 %at, [dst];\n"
    "  ld.param.u64 %end, [size];\n"
    "  ld.param.u32 %value, [byte];\n"
    "  add.u64 %end, %end, %at;\n"
    "LOOP:\n"
    "  setp.ge.u64 %done, %at, %end;\n"
    "  @%done ret;\n"
    "  st.u8 [%at], %value;\n"
    "  add.u64 %at, %at, 1;\n"
    "  bra LOOP;\n"
    "}\n"

    ".visible .entry copy(.param .u64 dst, .param .u64 src, .param .u64 size) {\n"
    "  .reg .u64 %to, %from, %end;\n"
    "  .reg .u32 %value;\n"
    "  .reg .pred %done;\n"
    "  ld.param.u64 %to, [dst];\n"
    "  ld.param.u64 %from, [src];\n"
    "  ld.param.u64 %end, [size];\n"
    "  add.u64 %end, %end, %to;\n"
    "LOOP:\n"
    "  setp.ge.u64 %done, %to, %end;\n"
    "  @%done ret;\n"
    "  ld.u8 %value, [%from];\n"
    "  st.u8 [%to], %value;\n"
    "  add.u64 %to, %to, 1;\n"
    "  add.u64 %from, %from, 1;\n"
    "  bra LOOP;\n"
    "}\n";

#endif
