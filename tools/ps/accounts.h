/* What `ipccache ps` shows: the processes' listings, added up with each byte counted once. */
#ifndef IPCCACHE_TOOLS_PS_ACCOUNTS_H
#define IPCCACHE_TOOLS_PS_ACCOUNTS_H

#include "tools/processes.h"
#include "tools/text.h"

/* A process that was asked, or an owner that one of those has named. */
struct party {
    uint64_t id;
    unsigned pid;                     /* 0 if unknown */
    const struct survey_entry *entry; /* NULL if it was not asked */
    const char *command;              /* any text; NULL if unknown */
    bool gone;
};

/* In the order that they are shown. */
enum place_kind {
    PLACE_GPU,
    PLACE_UNKNOWN_GPU,
    PLACE_UNKNOWN, /* all the memory of a process that sent no listing */
    PLACE_HOST,
};

/* Where memory lies. */
struct place {
    enum place_kind kind;
    struct text name; /* a GPU's is its UUID, as its vendor's tools write it */
};

/* One row of figures. */
struct account {
    const struct party *process; /* NULL in a total */
    const struct party *owner;   /* only in a holding, and there NULL for untracked mappings */
    struct place place;
    uint64_t bytes;    /* the owners' memory that is exported or mapped */
    uint64_t exported; /* of that, in a live export */
    uint64_t held;     /* of that, mapped by a holder */
    uint64_t stuck;  /* of `held`, or in a holding of `mapped`: freed, revoked or a dead owner's */
    uint64_t mapped; /* others' memory that the process maps */
    uint64_t idle;   /* of that */
    uint64_t helper; /* of helper contexts */
    uint64_t mappings, mappings_in_use;
    bool inexact;
};

struct account_list {
    struct account *rows; /* by process, place and owner */
    size_t count;
};

struct accounts {
    struct party *parties; /* by pid */
    size_t party_count;
    struct account_list totals;   /* one for each place */
    struct account_list usages;   /* for each process and place */
    struct account_list holdings; /* for each holder, place and owner */
    bool partial;                 /* the totals lack what some process did not list */
    bool unmatched;               /* some mappings may be of the same memory as others */
};

/* They point into `all`. */
struct accounts accounts_make(const struct processes *all);
void accounts_free(struct accounts *accounts);
/* NULL if there is none. */
struct party *accounts_find_party(const struct accounts *accounts, uint64_t id);

static inline bool party_has_listed(const struct party *party)
{
    return party && party->entry && party->entry->listing.bytes;
}

#endif
