/* A process for `ipccache ps` to find. It obeys lines on stdin, and answers each with "done".
 *
 *     export FILE    shares 1 MiB, and writes the descriptor to FILE
 *     use FILE       acquires and releases that
 *     hold FILE      acquires it for good
 *     free           frees the memory that it exported last
 *     progress       calls ipccache_progress */
#include <ipccache.h>

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum {
    SIZE = 1 << 20
};

static bool transfer(ipccache_desc_t *desc, bool writing)
{
    char path[64];
    FILE *file = scanf("%63s", path) == 1 ? fopen(path, writing ? "w" : "r") : NULL;
    if (!file)
        return false;
    size_t count =
        writing ? fwrite(desc, sizeof(*desc), 1, file) : fread(desc, sizeof(*desc), 1, file);
    return fclose(file) == 0 && count == 1;
}

static bool fails(const char *verb)
{
    static void *buffer;
    ipccache_desc_t desc = {0};
    ipccache_ref_t ref;
    if (strcmp(verb, "export") == 0)
        return ipccache_host_alloc(&buffer, SIZE) || ipc_handle_export(&desc, buffer, SIZE) ||
               !transfer(&desc, true);
    if (strcmp(verb, "free") == 0)
        return ipccache_host_free(buffer);
    if (strcmp(verb, "progress") == 0)
        return ipccache_progress();
    return !transfer(&desc, false) || ipc_handle_acquire(&ref, &desc, 0) ||
           (strcmp(verb, "use") == 0 && ipc_handle_release(&ref));
}

int main(void)
{
    char verb[16];
    while (scanf("%15s", verb) == 1) {
        if (fails(verb)) {
            fprintf(stderr, "actor: %s failed: %s\n", verb, ipccache_last_error());
            return 1;
        }
        puts("done");
        fflush(stdout);
    }
    return 0;
}
