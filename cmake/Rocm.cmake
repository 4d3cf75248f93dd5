# The tests on AMD's real runtimes, over the simulated kernel driver of tests/kfdsim.
option(IPCCACHE_ROCM "Test on the ROCm releases that scripts/rocm.sh has fetched" OFF)
set(rocm_dir ${IPCCACHE_DEPS}/rocm)

# The releases from Debian's newer suites need that suite's glibc, and the older ones run on it too.
# The tests start themselves again by /proc/self/exe, so the loader has to be named in the program.
# DT_RPATH, unlike DT_RUNPATH, also serves the libraries that a program loads.
set(rocm_loader ${rocm_dir}/system/lib/ld-linux-x86-64.so.2)
if(IPCCACHE_ROCM AND EXISTS ${rocm_loader})
  string(APPEND CMAKE_EXE_LINKER_FLAGS
    " \"-Wl,--dynamic-linker=${rocm_loader},--disable-new-dtags,-rpath,${rocm_dir}/system/lib\"")
endif()
