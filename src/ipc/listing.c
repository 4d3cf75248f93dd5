/* Writing a listing, and checking one that a peer has sent. */
#include "ipc/listing.h"

#include "base/fd.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    FIRST_ROOM = 1 << 16, /* more than any record, so that one doubling is always enough */
    RECORD_ALIGNMENT = 8
};

/* A new record of zeros at the end, or NULL. */
static void *listing_extend(struct listing *listing, size_t size)
{
    if (!listing->failed && listing->size + size > listing->room) {
        size_t room = listing->room ? 2 * listing->room : FIRST_ROOM;
        unsigned char *grown = room <= LISTING_MAX_BYTES ? realloc(listing->bytes, room) : NULL;
        listing->failed = !grown;
        if (grown) {
            listing->bytes = grown;
            listing->room = room;
        }
    }
    if (listing->failed)
        return NULL;
    listing->size += size;
    return memset(listing->bytes + listing->size - size, 0, size);
}

void listing_add_piece(struct listing *listing, struct listing_piece piece)
{
    struct listing_piece *added = listing_extend(listing, sizeof(piece));
    piece.record = (struct listing_record){LISTING_PIECE, sizeof(piece)};
    if (added)
        *added = piece;
}

void listing_add_process(struct listing *listing, uint64_t id, int pid, bool gone,
                         const char *command)
{
    size_t length = command ? strlen(command) : 0;
    size_t size =
        sizeof(struct listing_process) + length + RECORD_ALIGNMENT - length % RECORD_ALIGNMENT;
    struct listing_process *added = listing_extend(listing, size);
    if (!added)
        return;
    *added = (struct listing_process){
        .record = {LISTING_PROCESS, (uint16_t)size}, .pid = (uint32_t)pid, .id = id, .gone = gone};
    if (command)
        memcpy(added->command, command, length + 1);
}

int listing_to_fd(struct listing *listing)
{
    int fd = !listing->failed && fd_size_allowed(listing->size)
                 ? FD_NEW(memfd_create("listing", MFD_CLOEXEC))
                 : -1;
    if (fd >= 0 && pwrite(fd, listing->bytes, listing->size, 0) != (ssize_t)listing->size) {
        fd_close(fd);
        fd = -1;
    }
    free(listing->bytes);
    *listing = (struct listing){0};
    return fd;
}

static bool listing_record_is_whole(const struct listing_record *record, size_t left)
{
    if (record->size == 0 || record->size % RECORD_ALIGNMENT != 0 || record->size > left)
        return false;
    if (record->type == LISTING_PIECE)
        return record->size >= sizeof(struct listing_piece);
    const size_t fixed = sizeof(struct listing_process);
    return record->type != LISTING_PROCESS ||
           (record->size > fixed && memchr((const char *)record + fixed, 0, record->size - fixed));
}

static bool listing_is_whole(const unsigned char *bytes, size_t size)
{
    for (size_t at = 0; at < size;) {
        const struct listing_record *record = (const void *)(bytes + at);
        if (!listing_record_is_whole(record, size - at))
            return false;
        at += record->size;
    }
    return true;
}

void listing_from_fd(struct listing *listing, int fd)
{
    *listing = (struct listing){0};
    struct stat file;
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size <= 0 ||
        file.st_size > LISTING_MAX_BYTES || file.st_size % RECORD_ALIGNMENT != 0)
        return;
    size_t size = (size_t)file.st_size;
    unsigned char *bytes = malloc(size);
    if (bytes && pread(fd, bytes, size, 0) == (ssize_t)size && listing_is_whole(bytes, size))
        *listing = (struct listing){.bytes = bytes, .size = size, .room = size};
    else
        free(bytes);
}

const void *listing_next(const struct listing *listing, enum listing_type type, const void *after)
{
    const struct listing_record *record = after;
    size_t at = record ? (size_t)((const unsigned char *)after - listing->bytes) + record->size : 0;
    for (; at < listing->size; at += record->size) {
        record = (const void *)(listing->bytes + at);
        if (record->type == type)
            return record;
    }
    return NULL;
}
