/* The fuzzers' common ground. */
#include "fuzz.h"

#include "base/clock.h"
#include "base/fd.h"
#include "unit/scratch.h"

#include <fcntl.h>
#include <unistd.h>

enum {
    MOST_FDS = 40
};

unsigned input_byte(struct input *input)
{
    if (input->size == 0)
        return 0;
    input->size--;
    return *input->data++;
}

static size_t input_word(struct input *input)
{
    size_t low = input_byte(input);
    return low | input_byte(input) << 8;
}

void input_damage(struct input *input, void *bytes, size_t size)
{
    for (unsigned runs = input_byte(input) % 8; runs > 0; runs--) {
        size_t at = input_word(input) % size;
        for (unsigned length = input_byte(input); length > 0 && at < size; length--)
            ((unsigned char *)bytes)[at++] ^= (unsigned char)input_byte(input);
    }
}

size_t input_size(struct input *input, size_t usual, size_t most)
{
    return input_byte(input) % 4 == 3 ? input_word(input) % (most + 1) : usual;
}

void fuzz_fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: not so: %s\nlast error: %s\n", file, line, condition,
            ipccache_last_error());
    abort();
}

static void require_line(const char *text)
{
    REQUIRE(*text);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        REQUIRE(*at >= ' ' && *at != 0x7f);
}

bool fuzz_succeeded(ipccache_status_t status)
{
    REQUIRE(status <= IPCCACHE_ERR_DRIVER);
    if (status != IPCCACHE_SUCCESS)
        require_line(ipccache_last_error());
    return status == IPCCACHE_SUCCESS;
}

static void check_line(ipccache_log_level_t level, const char *message, void *arg)
{
    (void)level;
    (void)arg;
    require_line(message);
}

void fuzz_check_log(void)
{
    REQUIRE_OK(ipccache_set_log(check_line, NULL));
    REQUIRE_OK(ipccache_configure("LOG", "debug"));
}

static void remove_scratch(void)
{
    (void)scratch_remove(NULL);
}

void fuzz_start(void)
{
    REQUIRE(scratch_make(NULL) == 0 && atexit(remove_scratch) == 0);
    REQUIRE(setenv("IPCCACHE_BACKEND", "host", 1) == 0);
    fuzz_check_log();
    REQUIRE_OK(dir_open());
}

/* The library names the file, so that the fuzzers need no copy of its rule. */
void fuzz_path(char path[PATH_MAX], uint64_t id, enum dir_file file)
{
    int fd = dir_open_file(id, file, O_RDWR | O_CREAT | O_EXCL);
    char link[32];
    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    REQUIRE(length > 0);
    path[length] = '\0';
    fd_close(fd);
    dir_remove(id, file);
}

/* New fds take the lowest free numbers, so a leak soon fills these. */
static bool low_fds_are_full(void)
{
    for (int fd = MOST_FDS; fd >= 0; fd--)
        if (fcntl(fd, F_GETFD) < 0)
            return false;
    return true;
}

void fuzz_require_few_fds(void)
{
    for (uint64_t deadline = clock_after(FUZZ_PATIENCE_MS * CLOCK_MS); low_fds_are_full();)
        REQUIRE(clock_pause(deadline));
}

void fuzz_fill(unsigned char memory[FUZZ_MEMORY_SIZE])
{
    for (size_t i = 0; i < FUZZ_MEMORY_SIZE; i++)
        memory[i] = fuzz_byte_at(i);
}
