/* A group fixture: an IPCCACHE_DIR of the test program's own, which it removes with all in it. */
#ifndef UNIT_SCRATCH_H
#define UNIT_SCRATCH_H

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

static char scratch_dir[] = "/tmp/ipccache-unit-XXXXXX";

static inline int scratch_make(void **state)
{
    (void)state;
    return mkdtemp(scratch_dir) ? setenv("IPCCACHE_DIR", scratch_dir, 1) : -1;
}

static inline int scratch_remove_one(const char *path, const struct stat *file, int type,
                                     struct FTW *where)
{
    (void)file;
    (void)type;
    (void)where;
    return remove(path);
}

static inline int scratch_remove(void **state)
{
    (void)state;
    return nftw(scratch_dir, scratch_remove_one, 4, FTW_DEPTH | FTW_PHYS);
}

#endif
