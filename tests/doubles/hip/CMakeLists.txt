add_library(double_hip_objects OBJECT ipc.c memory.c runtime.c stream.c vmm.c)
set_target_properties(double_hip_objects PROPERTIES C_VISIBILITY_PRESET hidden)
target_include_directories(double_hip_objects PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(double_hip_objects PRIVATE double_core)
# The LeakSanitizer of gcc 12 can crash on the dynamic thread-local block of a dlopen'ed library.
target_compile_options(double_hip_objects PRIVATE -ftls-model=initial-exec)

# The version is as hipRuntimeGetVersion gives it.
function(add_hip_double target version)
  math(EXPR major "${version} / 10000000")
  add_double(${target} amdhip64 ${major} release.c)
  target_link_libraries(${target} PRIVATE double_hip_objects)
  target_compile_definitions(${target} PRIVATE DOUBLE_HIP_VERSION=${version})
endfunction()

add_hip_double(double_hip52 50221153)
add_hip_double(double_hip60 60032830)
add_hip_double(double_hip63 60342134)
add_hip_double(double_hip70 70051831)
add_hip_double(double_hipdev 71800000)
