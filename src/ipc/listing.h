/* A process's listing: each piece of memory that it exports or maps, for `ipccache ps`. It has no
 * fixed size, so it travels as a memfd beside a REPORT. A released format: see docs/formats.md. */
#ifndef IPCCACHE_IPC_LISTING_H
#define IPCCACHE_IPC_LISTING_H

#include "backend/kind.h"

enum {
    LISTING_MAX_BYTES = 16 << 20, /* a process that has more to list sends no listing */
};

enum listing_type {
    LISTING_PIECE = 1,
    LISTING_PROCESS = 2,
};

/* A reader skips a record of a type that it does not know, and bytes past those it knows. */
struct listing_record {
    uint16_t type;
    uint16_t size; /* of the whole record; a multiple of 8 */
};

enum piece_role {
    PIECE_EXPORTED = 1,
    PIECE_MAPPED = 2,
    PIECE_HELPER = 3, /* a helper context */
};

enum {
    PIECE_CHUNK = 1 << 0,    /* owner and holders know it by the same id; else holders by a stamp */
    PIECE_ENDED = 1 << 1,    /* it has been freed or revoked, or its owner has died */
    PIECE_HELD = 1 << 2,     /* exported: a holder is attached */
    PIECE_FIRST = 1 << 3,    /* mapped: the first piece of its mapping */
    PIECE_IN_USE = 1 << 4,   /* mapped */
    PIECE_PINNED = 1 << 5,   /* mapped: a close has not given it back */
    PIECE_BORROWED = 1 << 6, /* mapped: that does not keep it alive */
};

/* An allocation or a chunk. It is listed once for each export or mapping that covers it. */
struct listing_piece {
    struct listing_record record;
    uint8_t role, backend;
    uint16_t flags;
    uint64_t owner; /* 0 if untracked */
    uint64_t id;    /* among the owner's; 0 if unknown */
    uint64_t bytes;
    unsigned char uuid[BACKEND_UUID_SIZE]; /* of the device that it lies on; zeros if unknown */
};

/* The process itself, or one of the owners that it is connected to. */
struct listing_process {
    struct listing_record record;
    uint32_t pid; /* an owner's, as this process sees it */
    uint64_t id;
    uint32_t gone, reserved;
    char command[]; /* any text; at least one NUL follows it */
};

/* Starts as zeros. After a failure `failed` is set, and nothing more is added. */
struct listing {
    unsigned char *bytes;
    size_t size, room;
    bool failed;
};

/* Fills in piece.record. */
void listing_add_piece(struct listing *listing, struct listing_piece piece);
/* command may be NULL. */
void listing_add_process(struct listing *listing, uint64_t id, int pid, bool gone,
                         const char *command);
/* Frees the listing, and gives a registered fd with its bytes, or -1. */
int listing_to_fd(struct listing *listing);

/* From a peer's fd. Leaves listing->bytes NULL unless all its records are whole; else the caller
 * frees that. */
void listing_from_fd(struct listing *listing, int fd);
/* Of a listing that has been read: the next record of the type, or NULL. `after` starts as NULL. */
const void *listing_next(const struct listing *listing, enum listing_type type, const void *after);

#endif
