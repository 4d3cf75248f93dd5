add_library(double_hip_objects OBJECT ipc.c memory.c rocr.c runtime.c socket.c stream.c vmm.c)
set_target_properties(double_hip_objects PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(double_hip_objects PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(double_hip_objects PRIVATE double_core)
# The LeakSanitizer of gcc 12 can crash on the dynamic thread-local block of a dlopen'ed library.
target_compile_options(double_hip_objects PRIVATE -ftls-model=initial-exec)

# The version is as hipRuntimeGetVersion gives it.
function(add_hip_double target name version)
  add_double(${target} ${name} 7 release.c)
  target_link_libraries(${target} PRIVATE double_hip_objects)
  target_compile_definitions(${target} PRIVATE DOUBLE_HIP_VERSION=${version})
endfunction()

# Only releases that cannot be had; ../../rocm runs the others for real.
add_hip_double(double_hip70 amdhip64 70051831)
add_hip_double(double_hipdev amdhip64 71800000)
# 7.0 again, named as in a Python wheel.
add_hip_double(double_hip_wheel amdhip64-0123abcd 70051831)
