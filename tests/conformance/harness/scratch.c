/* Paths in a test's directory, and reading, counting and removing files. */
#include "harness/scratch.h"

#include "harness/expect.h"

#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    WALK_FDS = 8
};

struct path path_of(const char *format, ...)
{
    struct path path;
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path.text, sizeof(path.text), format, args);
    va_end(args);
    expect_range(length, 0, sizeof(path.text) - 1);
    return path;
}

struct path scratch_path(const char *name)
{
    const char *scratch = getenv(SCRATCH_VARIABLE);
    expect(scratch);
    return path_of("%s/%s", scratch, name);
}

struct path scratch_log(unsigned process)
{
    return scratch_path(path_of("%u.log", process).text);
}

const char *scratch_read(const char *path)
{
    static char *text;
    static size_t capacity;
    FILE *file = fopen(path, "re");
    if (!file)
        return "";
    ssize_t length = getdelim(&text, &capacity, '\0', file);
    fclose(file);
    return length > 0 ? text : "";
}

static size_t counted;

static int count_file(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)path, (void)info, (void)walk;
    counted += type != FTW_D && type != FTW_DNR;
    return 0;
}

size_t scratch_count_files(const char *directory)
{
    counted = 0;
    nftw(directory, count_file, WALK_FDS, FTW_PHYS);
    return counted;
}

static int remove_file(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    remove(path);
    return 0;
}

void scratch_remove(const char *directory)
{
    nftw(directory, remove_file, WALK_FDS, FTW_DEPTH | FTW_PHYS);
}
