# shellcheck shell=bash
# Gets what a command needs and the machine lacks. Sourced from the top of the checkout.
#
#   .deps/libs           uthash, xxHash and cmocka: half a megabyte, good on any distribution
#   .deps/tools-DISTRO   the compiler, CMake and the like, unpacked for a user who is not root
#   .deps/conda/NAME     what Debian does not have, from conda-forge
#   .deps/rocm           the ROCm releases of scripts/rocm.sh

deps=$PWD/.deps
# shellcheck source=/dev/null
tools=$deps/tools-$(. /etc/os-release 2>/dev/null && echo "$ID-${VERSION_ID-}-$(uname -m)")
triplet=$(uname -m)-linux-gnu

die() {
    echo "dev: $*" >&2
    exit 1
}

have() {
    command -v "$1" >/dev/null
}

use_tools() {
    [[ -d $tools && :$PATH: != *:$tools/bin:* ]] || return 0
    export PATH=$tools/bin:$PATH:$tools/usr/bin
    export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$tools/usr/lib/$triplet
    LD_LIBRARY_PATH+=:$tools/lib/$triplet:$tools/usr/lib
}

# unpack FOLDER ARCHITECTURE alone|with-dependencies PACKAGE...
# apt runs with package lists of its own, so that it needs no root and changes nothing.
unpack() (
    folder=$1 architecture=$2 mode=$3
    shift 3
    echo "dev: fetching $* into .deps/" >&2
    work=$(mktemp -d) || exit
    trap 'rm -rf "$work"' EXIT
    mkdir -p "$work/lists/partial" "$work/cache/archives/partial" "$folder" && cd "$work" || exit
    cat >apt.conf <<EOF
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
APT { Architecture "$architecture"; Sandbox::User "$(id -un 2>/dev/null)"; };
Acquire { Languages "none"; Retries "1"; http::Timeout "30"; };
Dir { State::Lists "$work/lists"; Cache "$work/cache"; };
EOF
    apt=(apt-get -qq -c "$work/apt.conf")
    "${apt[@]}" update || true # A broken third-party source need not stop us.
    packages=("$@")
    if [[ $mode == with-dependencies ]]; then
        # Upgrades are left out: a second libc on the library path would break every program.
        plan=$("${apt[@]}" --simulate --no-install-recommends install "$@") || exit
        mapfile -t packages < <(awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }' <<<"$plan")
    fi
    ((${#packages[@]})) && "${apt[@]}" download "${packages[@]}" || exit
    for package in *.deb; do
        dpkg-deb -x "$package" "$folder" || exit
    done
)

# Makes the unpacked packages work where they lie, beside those that the system has.
relocate_tools() {
    local folder link target name
    for folder in /usr/lib/gcc /usr/libexec/gcc; do
        [[ ! -d $folder || ! -d $tools$folder ]] || cp -rsn "$folder/." "$tools$folder" 2>/dev/null
    done
    while IFS= read -r link; do
        target=$(readlink "$link")
        [[ $target == /* ]] || target=$(realpath -ms "$(dirname "${link#"$tools"}")/$target")
        if [[ -e $tools$target ]]; then
            ln -sfnr "$tools$target" "$link"
        elif [[ -e $target ]]; then
            ln -sfn "$target" "$link"
        fi
    done < <(find "$tools" -xtype l)
    if [[ -f $tools/usr/lib/$triplet/libc.so ]]; then
        sed -i "s|/usr/lib/$triplet/libc_nonshared|libc_nonshared|" "$tools/usr/lib/$triplet/libc.so"
    fi
    mkdir -p "$tools/bin"
    for name in cc:gcc c++:g++; do
        target=/usr/bin/${name#*:}
        [[ ! -e $tools$target ]] || target=\$root$target
        [[ $target != /* || -e $target ]] || continue
        cat >"$tools/bin/${name%:*}" <<EOF
#!/bin/sh
root=\${0%/*}/..
export LD_LIBRARY_PATH="\$root/usr/lib/$triplet\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}"
exec "$target" -B"\$root/usr/bin/" -B"\$root/usr/lib/$triplet/" \\
    -idirafter "\$root/usr/include/$triplet" -idirafter "\$root/usr/include" "\$@"
EOF
        chmod +x "$tools/bin/${name%:*}"
    done
}

get_packages() {
    have apt-get || return
    if ((EUID == 0)); then
        echo "dev: installing $*" >&2
        apt-get -qq update || true
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null
    else
        unpack "$tools" "$(dpkg --print-architecture)" with-dependencies "$@" || return
        relocate_tools
        use_tools
    fi
    hash -r
}

# shellcheck disable=SC2086 # CC and CXX may hold several words.
present() {
    case $1 in
    cc) ${CC:-cc} -E -x c - <<<'#include <errno.h>' &>/dev/null ;;
    c++) ${CXX:-c++} -E -x c++ - <<<'#include <utility>' &>/dev/null ;;
    drm) ${CC:-cc} -E -x c - <<<'#include <libdrm/amdgpu_drm.h>' &>/dev/null ;;
    ninja) have ninja || have make ;;
    *) have "$1" ;;
    esac
}

# want PROGRAM[:PACKAGE[,PACKAGE]]...  Fetches those that are missing; leaves the rest in $missing.
want() {
    local item packages
    missing=()
    for item; do
        IFS=, read -ra packages <<<"${item#*:}"
        present "${item%%:*}" || missing+=("${packages[@]}")
    done
    if ((${#missing[@]})) && get_packages "${missing[@]}"; then
        missing=()
    fi
}

need() {
    want "$@"
    ((${#missing[@]} == 0)) ||
        die "please install these, as Debian names them: ${missing[*]}"
}

need_compiler() {
    need cc:gcc,libc6-dev cmake ninja:ninja-build "$@"
}

# fetch_libs ARCHITECTURE  Only plain files are kept, so that the folder survives any way of copying.
fetch_libs() (
    have apt-get || exit
    from=$(mktemp -d) || exit
    trap 'rm -rf "$from"' EXIT
    unpack "$from" "$1" alone uthash-dev libxxhash-dev libcmocka-dev libcmocka0 || exit
    mkdir -p "$deps/libs/include" "$deps/libs/lib" && cd "$from/usr" || exit
    cp -L --parents lib/*/libcmocka.so lib/*/libcmocka.so.0 \
        include/{uthash,utlist,xxhash,cmocka}.h "$deps/libs"
)

# need_libs HEADER...
need_libs() {
    # shellcheck disable=SC2086
    printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$@" |
        ${CC:-cc} -E -I"$deps/libs/include" -x c - &>/dev/null ||
        fetch_libs "$(dpkg --print-architecture 2>/dev/null)" ||
        die "please install uthash, xxHash and cmocka: uthash-dev libxxhash-dev libcmocka-dev" \
            "(Debian, Ubuntu) or uthash-devel xxhash-devel libcmocka-devel (Fedora, RHEL, SUSE)." \
            "Or run ./dev deps on a Debian or Ubuntu machine with a network, and copy its" \
            ".deps/libs here."
}

# need_conda NAME PACKAGE...
need_conda() {
    local prefix=$deps/conda/$1
    shift
    [[ $(cat "$prefix/.packages" 2>/dev/null) != "$*" ]] || return 0
    have micromamba || die "please install micromamba, to get these from conda-forge: $*"
    echo "dev: fetching $* into .deps/" >&2
    rm -rf "$prefix"
    micromamba create -q -y -p "$prefix" -c conda-forge "$@"
    echo "$*" >"$prefix/.packages"
}

# A CUDA-aware Open MPI and the UCX that the benchmarks compare with. UCX's hooks link to cudart.
# The preload library stands in for this very release, RUNTIME_UCX_VERSION, and for no later patch.
need_mpi() {
    need_conda ucx ucx=1.22.0 openmpi=5.0 cuda-cudart
}

# The same with a UCX that the preload library does not stand in for.
need_old_mpi() {
    need_conda ucx_old ucx=1.20 openmpi=5.0 cuda-cudart
}

# clang-tidy reads Python's and nanobind's headers there too.
need_lint() {
    need_conda lint ruff mypy nanobind
}

# What builds the wheel, and the frameworks that it is tested with.
need_python() {
    need_conda python python=3.12 pip scikit-build-core nanobind pytest python-xxhash \
        pytorch-cpu numpy ml_dtypes jax 'jaxlib=*=cpu*'
}

# Prints a line for each release that scripts/rocm.sh could not get.
missing_rocm() {
    local file
    for file in "$deps"/rocm/*.missing; do
        [[ ! -e $file ]] ||
            echo "SKIPPED: ROCm $(basename "$file" .missing) could not be fetched: $(<"$file")"
    done
}

use_tools
