/* The back end that this process measures, driven as a program would: device 0, started on first
 * use. Every failure is fatal. */
#ifndef IPCCACHE_MEASURE_VENDOR_H
#define IPCCACHE_MEASURE_VENDOR_H

#include "base/error.h"
#include "tools/backend/tools.h"
#include "tools/json.h"

struct vendor {
    ipccache_backend_t id;
    char version[ERROR_TEXT_SIZE];
    char device[128];
};

/* A value of SETTING_BACKEND. Auto, the default, is the first GPU found, else host memory. */
void vendor_choose(uint64_t setting);
const struct vendor *vendor(void);
const struct backend_tools *vendor_tools(void);
const char *vendor_name(ipccache_backend_t id);

/* For what vendor_tools() return. */
void vendor_must(int code, const char *what);
void *vendor_alloc(size_t size);
void vendor_free(void *ptr);
/* How many buffers the system's limits let one process allocate, and another map. */
size_t vendor_most_buffers(void);

/* What a measurement was taken on. */
void vendor_print(const struct vendor *found);
void vendor_json(const struct vendor *found, struct json *json);

#endif
