/* driver_facts                      holds the facts against the machine's CUDA driver
 * driver_facts LIBCUDA LIBGDRAPI    against those doubles, whose controls it also tests */
#include "fixture.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SKIPPED = 77
};

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *position)
{
    (void)file, (void)type, (void)position;
    return remove(path);
}

static int run(const char *driver_path)
{
    owners_prepare(driver_path);
    fixture.library = driver_start(driver_path);
    if (!fixture.library)
        return fixture.gdr_path ? EXIT_FAILURE : SKIPPED;
    if (!fixture.gdr_path && DOUBLE(double_count)) {
        printf("the library path leads to the double, not to a GPU\n");
        return SKIPPED;
    }
    int failed = run_legacy_facts();
    failed += run_closing_facts();
    failed += run_capture_facts();
    failed += run_counter_facts();
    failed += run_vmm_facts();
    if (fixture.gdr_path) {
        failed += run_gdr_tests();
        failed += run_control_tests();
    }
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    if (argc != 1 && argc != 3) {
        fprintf(stderr, "usage: driver_facts [LIBCUDA LIBGDRAPI]\n");
        return EXIT_FAILURE;
    }
    char directory[] = "/tmp/driver-facts-XXXXXX";
    if (!mkdtemp(directory) || setenv("DOUBLE_DIR", directory, 1) != 0) {
        perror(directory);
        return EXIT_FAILURE;
    }
    if (argc == 3) {
        fixture.gdr_path = argv[2];
        unsetenv("CUDA_VISIBLE_DEVICES");
    }
    int status = run(argc == 3 ? argv[1] : "libcuda.so.1");
    owners_end(true);
    nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return status;
}
