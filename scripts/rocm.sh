#!/usr/bin/env bash
# rocm.sh [RELEASE...]  Gets ROCm's runtimes for the tests on tests/kfdsim; by default all of them.
#
#   .deps/rocm/RELEASE          a prefix with lib/libamdhip64.so.*
#   .deps/rocm/RELEASE.missing  instead of it, one line on why it could not be fetched
#   .deps/rocm/ucx              Debian's UCX with its ROCm modules; it comes with 6.4 or 7.2
#   .deps/rocm/system/lib       the glibc, libstdc++ and so on that Debian's newer suites need
#
# Only a release from Debian's moving suites may be missing. Any other failure is this script's.
set -euo pipefail
cd "$(dirname "$(realpath "$0")")/.."
. scripts/deps.sh

rocm=$deps/rocm

# is_release PREFIX RELEASE
is_release() {
    compgen -G "$1/lib/libamdhip64.so.$2.*" >/dev/null
}

# from_conda RELEASE NAME
from_conda() {
    need_conda "$2" "hip-runtime-amd=$1"
    is_release "$deps/conda/$2" "$1" || die "conda-forge's hip-runtime-amd=$1 is another release"
    ln -sfn "../conda/$2" "$rocm/$1"
}

# prepare_apt FOLDER 'SUITE...'
# Gives apt a state of its own in FOLDER, in which nothing is installed, with the mirror that this
# machine uses for Debian. The first suite is preferred.
prepare_apt() {
    local work=$1 suites=$2 mirror suite
    have apt-get || die "there is no apt-get"
    # shellcheck disable=SC2016 # apt expands it.
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$') ||
        die "apt's sources name no mirror of Debian"
    mkdir -p "$work"/{lists/partial,archives/partial,none}
    touch "$work/status"
    for suite in $suites; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
    done >"$work/sources.list"
    cat >"$work/apt.conf" <<CONF
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
APT { Default-Release "${suites%% *}"; Sandbox::User "$(id -un 2>/dev/null)"; };
Acquire { Languages "none"; Retries "2"; http::Timeout "30"; };
Dir::Etc { SourceList "$work/sources.list"; SourceParts "$work/none"; };
Dir::Etc { Preferences "$work/none/preferences"; PreferencesParts "$work/none"; };
Dir { State::Lists "$work/lists"; State::Status "$work/status"; Cache "$work"; };
Debug::NoLocking "true";
CONF
    apt-get -qq -c "$work/apt.conf" --error-on=any update
}

# unpack FOLDER  Unpacks what apt has downloaded there into FOLDER/root.
unpack() {
    local package
    for package in "$1"/archives/*.deb; do
        dpkg-deb -x "$package" "$1/root"
    done
}

# copy_libraries FROM TO PATTERN...  Links become relative, so that the folder can be moved.
copy_libraries() {
    local from=$1 to=$2 pattern file
    shift 2
    mkdir -p "$to"
    for pattern; do
        for file in "$from"/$pattern; do
            if [[ -L $file ]]; then
                ln -sfn "$(basename "$(readlink "$file")")" "$to/${file##*/}"
            elif [[ -f $file ]]; then
                cp --remove-destination "$file" "$to"
            fi
        done
    done
}

# from_debian RELEASE 'SUITE...' PACKAGE...
from_debian() {
    local release=$1 suites=$2 work=$rocm/$1.work
    local libraries=$work/root/usr/lib/$triplet prefix=$work/prefix
    shift 2
    echo "dev: fetching ROCm $release into .deps/" >&2
    prepare_apt "$work" "$suites"
    apt-get -qq -c "$work/apt.conf" --download-only --no-install-recommends install "$@"
    unpack "$work"
    copy_libraries "$libraries" "$prefix/lib" lib{amdhip64,hsa,amd_comgr,rocprofiler,drm}'*.so.*'
    is_release "$prefix" "$release" ||
        die "Debian's ${suites##* } now has $(cd "$prefix/lib" && echo libamdhip64.so.*.*)"
    if [[ $suites == bookworm ]]; then
        copy_libraries "$libraries" "$prefix/lib" \
            lib{LLVM-15.,z3,edit,elf,numa,xml2,icu,bsd,md,ffi}'*so*'
    else
        # These need the newer glibc too, so on LD_LIBRARY_PATH they would break this machine's own
        # programs. A suite only moves forwards, so the latest fetch serves both releases.
        # LLVM is among them, as it looks for its own libraries only in $ORIGIN/../lib.
        (cd "$prefix/lib" && for file in *; do rm "$libraries/$file"; done)
        copy_libraries "$libraries" "$rocm/system/lib" '*.so.*' 'libelf-*.so'
    fi
    mv -T "$prefix" "$rocm/$release"
}

# Its libraries need only glibc and ROCr, so none of the package's dependencies is fetched.
ucx_from_debian() {
    local work=$rocm/ucx.work version=1.23
    echo "dev: fetching UCX $version into .deps/" >&2
    prepare_apt "$work" forky
    (cd "$work/archives" && apt-get -qq -c "$work/apt.conf" download libucx0)
    compgen -G "$work/archives/libucx0_$version.*" >/dev/null ||
        die "Debian's forky now has $(cd "$work/archives" && echo libucx0_*)"
    unpack "$work"
    copy_libraries "$work/root/usr/lib/$triplet" "$work/prefix/lib" 'libuc[mpst].so.*'
    copy_libraries "$work/root/usr/lib/$triplet/ucx" "$work/prefix/lib/ucx" 'libuc[mt]_rocm.so.*'
    mv -T "$work/prefix" "$rocm/ucx"
}

# try NAME COMMAND...  Runs what fetches NAME, and notes the cause of a failure.
try() {
    local log=$rocm/$1.log status
    rm -rf "${rocm:?}/$1" "$rocm/$1.work" "$rocm/$1.missing"
    # Not in a condition, where the shell would ignore -e inside the function.
    set +e
    (set -e && "${@:2}") 2>&1 | tee "$log" >&2
    status=${PIPESTATUS[0]}
    set -e
    ((status == 0)) || tail -n 1 "$log" | sed 's/^dev: //' >"$rocm/$1.missing"
    rm -rf "$rocm/$1.work" "$log"
}

# try_debian RELEASE ...
try_debian() {
    is_release "$rocm/$1" "$1" || try "$1" from_debian "$@"
}

[[ $(uname -m) == x86_64 ]] || die "the simulated kernel driver is for x86-64 only"
mkdir -p "$rocm"
(($#)) || set -- 5.2 6.0 6.1 6.3 6.4 7.2
for release; do
    case $release in
    5.2) try_debian 5.2 bookworm libamdhip64-5 libamd-comgr2 ;;
    6.0) from_conda 6.0 hip60 ;;
    6.1) from_conda 6.1 hip61 ;;
    6.3) from_conda 6.3 hip ;;
    6.4) try_debian 6.4 forky libamdhip64-6 ;;
    7.2)
        # libc comes last, to undo apt's choice of experimental's for the packages before it.
        try_debian 7.2 'forky experimental' \
            {libamdhip64-7,libhsa-runtime64-1,libamd-comgr3}/experimental \
            {libc6,libc-gconv-modules-extra}/forky
        ;;
    *) die "no ROCm release '$release'; there are 5.2, 6.0, 6.1, 6.3, 6.4 and 7.2" ;;
    esac
done
# It needs the glibc that comes with those two.
[[ ! -d $rocm/system || -d $rocm/ucx ]] || try ucx ucx_from_debian
