/* What UCX's CUDA module links against beyond the CUDA double, so that it loads without a GPU. Its
 * IPC cache calls none of these. Built as libnvidia-ml.so.1, which the module also names. */
#include <stdlib.h>

#define NEVER_CALLED(name)                                                                         \
    void name(void)                                                                                \
    {                                                                                              \
        abort();                                                                                   \
    }

NEVER_CALLED(cuMemHostRegister_v2)
NEVER_CALLED(cuMemHostUnregister)
NEVER_CALLED(cuMemRangeGetAttribute)
NEVER_CALLED(cuStreamAddCallback)
NEVER_CALLED(nvmlErrorString)
