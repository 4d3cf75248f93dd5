/* Reading the kernel's list of mappings. Its lines start "START-END rw", in address order. */
#include "backend/host/pages.h"

#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

struct scan {
    uintptr_t at, end; /* what is not yet known to be writable */
    bool over;
    size_t length;
    char line[48]; /* its start */
};

static void scan_line(struct scan *scan)
{
    char *rest;
    uintptr_t start = strtoul(scan->line, &rest, 16);
    uintptr_t end = strtoul(rest + 1, &rest, 16);
    if (end <= scan->at)
        return;
    bool writable = start <= scan->at && rest[2] == 'w';
    if (writable)
        scan->at = end;
    scan->over = !writable || scan->at >= scan->end;
}

static void scan_text(struct scan *scan, const char *text, ssize_t size)
{
    for (ssize_t i = 0; i < size && !scan->over; i++) {
        if (text[i] == '\n') {
            scan_line(scan);
            scan->length = 0;
        } else if (scan->length < sizeof(scan->line) - 1) {
            scan->line[scan->length++] = text[i];
        }
    }
}

int pages_are_writable(const void *ptr, size_t size, bool *writable)
{
    int fd = FD_NEW(open(PAGES_LIST, O_RDONLY | O_CLOEXEC));
    if (fd < 0)
        return errno;
    struct scan scan = {.at = (uintptr_t)ptr, .end = (uintptr_t)ptr + (size ? size : 1)};
    char text[1024];
    ssize_t got;
    do {
        got = read(fd, text, sizeof(text));
        scan_text(&scan, text, got);
    } while (!scan.over && (got > 0 || (got < 0 && errno == EINTR)));
    int failure = got < 0 ? errno : 0;
    fd_close(fd);
    *writable = scan.at >= scan.end;
    return failure;
}
