/* As much of NVML as UCX needs in order to load. It looks up the other functions at run time, and
 * does without them. */
__attribute__((visibility("default"))) const char *nvmlErrorString(int code)
{
    (void)code;
    return "the CUDA double has no NVML";
}
