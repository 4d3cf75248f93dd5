/* The one file that is compiled for each release. */
#include "internal.h"

const int double_hip_version = DOUBLE_HIP_VERSION;
