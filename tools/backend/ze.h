/* What the Level Zero tools have started, for tests that go on to call the vendor themselves. */
#ifndef IPCCACHE_TOOLS_ZE_H
#define IPCCACHE_TOOLS_ZE_H

enum {
    ZE_TOOLS_MAX_DEVICES = 32
};

/* Handles are untyped, so that this goes with the vendor's header as well as with ours. */
struct ze_tools_runtime {
    void *loader, *driver, *context;
    void *devices[ZE_TOOLS_MAX_DEVICES]; /* by ordinal */
    int count;
};

/* Filled by start(), which hands the context to the library. */
extern struct ze_tools_runtime ze_tools_runtime;
/* The device that this thread has set. */
void *ze_tools_device(void);

#endif
