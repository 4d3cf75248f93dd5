/* What HIP's own open and close do besides mapping, for calls that stand in for them. */
#ifndef IPCCACHE_BACKEND_HIP_IMITATE_H
#define IPCCACHE_BACKEND_HIP_IMITATE_H

#include <stdbool.h>

bool hip_open_allowed(const unsigned char *bytes, unsigned flags);
void *hip_close_base(void *ptr);
void hip_close_wait(int device);

#endif
