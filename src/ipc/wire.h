/* The messages between processes: a released format, little endian. See docs/formats.md.
 * A reader ignores a type that it does not know, and bytes past the end that it knows. */
#ifndef IPCCACHE_IPC_WIRE_H
#define IPCCACHE_IPC_WIRE_H

#include "backend/backend.h"
#include "base/packet.h"

enum {
    WIRE_MAJOR = 1,
    WIRE_MAX_PARTS = PACKET_MAX_FDS, /* in one answer */
    WIRE_MAX_ROWS = 256,
    WIRE_TEXT_SIZE = 256,
    WIRE_NAME_SIZE = 16,
    WIRE_COMMAND_SIZE = 4096,
};

enum wire_type {
    /* On a holder's lasting connection to an owner. The holder numbers its attachments by `serial`.
     */
    WIRE_ATTACH = 1, /* holder: I am about to map this export */
    WIRE_DETACH = 2, /* holder: I no longer have it mapped */
    WIRE_ENDED = 3,  /* owner: it has been freed or revoked */
    WIRE_IN_USE = 4, /* holder: it is still in use, or pinned by the backend_closure in `first` */
    /* Requests, each answered on a connection of its own. */
    WIRE_FETCH = 5, /* `count` parts of this export, from `first` on */
    WIRE_PARTS = 6,
    WIRE_STATUS = 7,
    WIRE_TRIM = 8, /* start closing all that is idle; answered like STATUS */
    WIRE_REPORT = 9,
    /* On the lasting connection, in answer to a WIRE_UNHURRIED end. */
    WIRE_LATER = 10, /* holder: I cannot close it at once */
    /* On the lasting connection, and only to an owner with OWNER_READS_BACKLOG. */
    WIRE_BACKLOG = 11, /* holder: with `first` 1, ATTACHes are queued here; with 0, all are sent */
    /* On the lasting connection, after its first ATTACH with WIRE_INTRODUCE. */
    WIRE_COMMAND = 12, /* owner: this is my command line */
    /* On the lasting connection, after its first ATTACH with WIRE_WANTS_RING. */
    WIRE_RING = 13, /* owner: you may put ATTACHes in the ring (ring.h) whose fd this brings */
};

/* Flags in `first`. Release 1.0 sends none, and ignores them. */
enum {
    WIRE_UNHURRIED = 1,  /* of ENDED: nobody waits yet. Once one does, ENDED is sent without it */
    WIRE_SHORTAGE = 1,   /* of STATUS: an allocation is waiting for the returning_bytes */
    WIRE_LISTING = 2,    /* of STATUS: send a listing (listing.h) as an fd beside the REPORT */
    WIRE_INTRODUCE = 1,  /* of ATTACH: send COMMAND, unless you have */
    WIRE_WANTS_RING = 2, /* of ATTACH: send RING, unless you have tried to */
};

/* A flag in `serial`, which a FETCH has no other use for. Only for a descriptor with a layout. */
enum {
    WIRE_IDS_ONLY = 1, /* send no fds, and in each part's `data` the chunk's 64-bit id */
};

struct wire_header {
    uint16_t major, type;
};

struct wire_message {
    struct wire_header header;
    uint32_t slot;
    uint64_t serial;
    uint64_t sender;   /* its identity */
    uint64_t tag;      /* of the export */
    uint64_t proof[2]; /* the descriptor's key, or the native handle's */
    uint32_t first, count;
};

struct wire_command {
    struct wire_message message;
    char text[WIRE_COMMAND_SIZE]; /* only what comes before its NUL is sent */
};

struct wire_part {
    uint64_t size;
    uint32_t has_fd, reserved; /* the fds travel beside the message, in the parts' order */
    unsigned char data[BACKEND_PART_DATA];
};

struct wire_parts {
    struct wire_header header;
    uint32_t status; /* an ipccache_status_t; AGAIN if the owner's kernel would take no more fds */
    int32_t code;    /* with `text`, the owner's error */
    uint32_t count;  /* at most as many as were asked for; only these parts are sent */
    char text[WIRE_TEXT_SIZE];
    struct wire_part parts[WIRE_MAX_PARTS];
};

/* What a process maps of one owner's memory. */
struct wire_row {
    uint64_t owner; /* 0 for untracked mappings, and for the owners past the last row */
    uint64_t mappings, mappings_in_use, bytes, idle_bytes;
    uint32_t pid; /* the owner's, as the reporter saw it */
    uint32_t gone;
};

struct wire_report {
    struct wire_header header;
    uint32_t row_count; /* only these rows are sent */
    char name[WIRE_NAME_SIZE];
    uint64_t exports, exported_bytes;
    uint64_t ended_exports, ended_bytes; /* freed or revoked, but still mapped by a holder */
    uint64_t hits, misses, evictions;
    uint64_t mappings, mappings_in_use, mapped_bytes, idle_bytes;
    uint64_t closes_pending;
    uint64_t manual_close;    /* 1 if only the program's own calls close */
    uint64_t pinned_bytes;    /* of mapped_bytes: closed, but not given back */
    uint64_t pinned_by;       /* the backend_closure of one such mapping */
    uint64_t returning_bytes; /* of device memory, that it may give back with no call */
    uint64_t reserved;
    struct wire_row rows[WIRE_MAX_ROWS];
};

/* Why a holder has memory pinned that it no longer uses. Takes any number that a peer may send. */
static inline const char *wire_pin_cause(uint64_t closure)
{
    switch (closure) {
    case BACKEND_CLOSE_FAILED:
        return "its driver refuses the close, as after a GPU fault";
    case BACKEND_CLOSE_DEFERRED:
        return "its GPU runtime has taken the close, but still holds the memory";
    case BACKEND_CLOSE_LEAKED:
        return "its GPU runtime leaks what it imports, until the process ends";
    default:
        return "its close did not give the memory back";
    }
}

/* Finds or adds the owner's row. The last row is kept for owner 0, which also takes the overflow.
 */
static inline struct wire_row *wire_row_for(struct wire_report *report, uint64_t owner, int pid,
                                            bool gone)
{
    for (;; owner = 0) {
        for (uint32_t i = 0; i < report->row_count; i++)
            if (report->rows[i].owner == owner)
                return &report->rows[i];
        if (!owner || report->row_count < WIRE_MAX_ROWS - 1)
            break;
    }
    struct wire_row *row = &report->rows[report->row_count++];
    if (owner)
        *row = (struct wire_row){.owner = owner, .pid = (uint32_t)pid, .gone = gone};
    return row;
}

static inline struct wire_header wire_header(enum wire_type type)
{
    return (struct wire_header){WIRE_MAJOR, (uint16_t)type};
}

static inline bool wire_is(struct wire_header header, enum wire_type type)
{
    return header.major == WIRE_MAJOR && header.type == type;
}

#endif
