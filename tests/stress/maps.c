/* Reads /proc/PID/maps. */
#include "maps.h"

#include "harness/scratch.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The inode of the first host mapping that holds `address` or has `inode`; else 0. */
static unsigned long find(pid_t pid, uintptr_t address, unsigned long inode)
{
    FILE *file = fopen(path_of("/proc/%d/maps", (int)pid).text, "re");
    if (!file)
        return 0;
    unsigned long found = 0;
    for (char line[512]; !found && fgets(line, sizeof(line), file);) {
        if (!strstr(line, "memfd:ipccache"))
            continue;
        char *rest;
        uintptr_t start = strtoul(line, &rest, 16);
        uintptr_t end = strtoul(rest + 1, &rest, 16);
        /* The inode follows the device, as in "00:01 4711". */
        unsigned long number = strtoul(strchr(strchr(rest, ':'), ' '), NULL, 10);
        if (number == inode || (start <= address && address < end))
            found = number;
    }
    fclose(file);
    return found;
}

unsigned long maps_inode_at(const void *ptr)
{
    return find(getpid(), (uintptr_t)ptr, 0);
}

bool maps_have_inode(pid_t pid, unsigned long inode)
{
    return find(pid, 0, inode) != 0;
}
