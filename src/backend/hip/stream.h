/* Copies on HIP streams, and events in them. */
#ifndef IPCCACHE_BACKEND_HIP_STREAM_H
#define IPCCACHE_BACKEND_HIP_STREAM_H

#include "backend/backend.h"

/* Inside a scope. UNSUPPORTED, for that reason, if the stream is being captured. */
ipccache_status_t hip_refuse_capture(void *stream, const char *reason);
ipccache_status_t hip_copy(const struct backend_context *ctx, void *dst, const void *src,
                           size_t size, void *stream);
ipccache_status_t hip_stream_wait(const struct backend_context *ctx, void *stream);
ipccache_status_t hip_event_record(const struct backend_context *ctx, void *stream, void **event);

#endif
