#!/usr/bin/env bash
# atomics.sh OBJDUMP LIBRARY  On aarch64 the hit must compile to acquire and release instructions.
# No run can show that on an x86-64 machine, whose own order is stronger, under qemu-user too.
set -euo pipefail

# Prints "CALL INLINED-FUNCTION ORDER" for each ordered load and each atomic addition, whether
# that is an LSE instruction, an exclusive pair or a call to libgcc's choice of the two.
found=$("$1" --disassemble --line-numbers --no-show-raw-insn "$2" | awk '
    /^[0-9a-f]+ <.*>:$/ { call = substr($2, 2, length($2) - 3); inlined = call }
    /^[A-Za-z_0-9]+\(\):$/ { inlined = substr($1, 1, length($1) - 3) }
    $2 ~ /^(ldar|ldapr)$/ { print call, inlined, "load-acquire" }
    $2 ~ /^(ldadda|ldaddal|ldaxr)$/ || /<__aarch64_ldadd8_acq/ { print call, inlined, "add-acquire" }
    $2 ~ /^(ldaddl|ldaddal|stlxr)$/ || /<__aarch64_ldadd8_(acq_)?rel>/ {
        print call, inlined, "add-release"
    }')

status=0
while read -r expected; do
    grep -qxF "$expected" <<<"$found" || { echo "FAILED: no $expected" >&2 && status=1; }
done <<EOF
ipc_handle_acquire hit_take add-acquire
ipc_handle_acquire hit_take load-acquire
ipc_handle_try_acquire hit_take add-acquire
ipc_handle_try_acquire hit_take load-acquire
ipc_handle_open hit_take add-acquire
ipc_handle_open hit_take load-acquire
open_on_gpu hit_take add-acquire
open_on_gpu hit_take load-acquire
ipc_handle_release hit_drop add-release
ipc_handle_close hit_drop add-release
EOF
exit $status
