/* Built as C99 and as C++11. Holds the constants that programs compile in, which abidiff misses. */
#include <ipccache.h>

#include <stdio.h>
#include <string.h>

int main(void)
{
    char version[32];
    snprintf(version, sizeof(version), "%d.%d.%d", IPCCACHE_VERSION_MAJOR, IPCCACHE_VERSION_MINOR,
             IPCCACHE_VERSION_PATCH);
    if (strcmp(version, ipccache_version()) != 0) {
        fprintf(stderr, "the header is %s and the library %s\n", version, ipccache_version());
        return 1;
    }

    const intptr_t now[] = {IPCCACHE_HANDLE_SIZE, IPCCACHE_CURRENT_DEVICE, (intptr_t)IPCCACHE_SYNC};
    const intptr_t released[] = {64, -1, -1};
    if (memcmp(now, released, sizeof(now)) != 0) {
        fprintf(stderr, "a released constant has changed\n");
        return 1;
    }
    puts(version);
    return 0;
}
