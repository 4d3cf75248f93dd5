/* Preloaded, it makes the CUDA runtime's close do nothing: a bound on what any cache can save. */
int cudaIpcCloseMemHandle(void *ptr)
{
    (void)ptr;
    return 0;
}
