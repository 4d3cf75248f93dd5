/* Adding up the listings. An owner that has sent one speaks for its own memory; what any other has
 * shared is known only from its holders. */
#include "tools/ps/accounts.h"

#include "ipc/descriptor.h"

#include <stdlib.h>

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* A piece, and who listed it. */
struct claim {
    const struct listing_piece *piece;
    const struct party *process;
    uint64_t key[3]; /* equal for the same memory */
};

/* Returns the array, with room for one more. It is full only at powers of two. */
static void *grow(void *array, size_t count, size_t size)
{
    if (count & (count - 1))
        return array;
    array = reallocarray(array, count ? 2 * count : 1, size);
    if (!array)
        die("out of memory");
    return array;
}

static void sort(void *array, size_t count, size_t size, int (*order)(const void *, const void *))
{
    if (count > 0)
        qsort(array, count, size, order);
}

/* ---- Parties ---- */

struct party *accounts_find_party(const struct accounts *accounts, uint64_t id)
{
    for (size_t i = 0; id && i < accounts->party_count; i++)
        if (accounts->parties[i].id == id)
            return &accounts->parties[i];
    return NULL;
}

/* Adds what is new in `told`. */
static void party_note(struct accounts *accounts, struct party told)
{
    struct party *party = accounts_find_party(accounts, told.id);
    if (!told.id)
        return;
    if (!party) {
        accounts->parties = grow(accounts->parties, accounts->party_count, sizeof(*party));
        party = &accounts->parties[accounts->party_count++];
        *party = (struct party){.id = told.id, .entry = told.entry, .pid = told.pid};
    }
    if (!party->pid && !party->entry)
        party->pid = told.pid;
    if (!party->command && told.command && told.command[0])
        party->command = told.command;
    party->gone |= told.gone && !(party->entry && party->entry->answered);
}

static int party_order(const void *left, const void *right)
{
    const struct party *a = left;
    const struct party *b = right;
    return a->pid != b->pid ? COMPARE(a->pid, b->pid) : COMPARE(a->id, b->id);
}

static void parties_collect(struct accounts *accounts, const struct processes *all)
{
    const struct survey_entry *end = all->entries + all->count;
    for (const struct survey_entry *entry = all->entries; entry < end; entry++)
        party_note(accounts,
                   (struct party){.id = entry->id, .pid = (unsigned)entry->pid, .entry = entry});
    for (const struct survey_entry *entry = all->entries; entry < end; entry++) {
        for (const struct listing_process *told = NULL;
             (told = listing_next(&entry->listing, LISTING_PROCESS, told));)
            party_note(accounts, (struct party){.id = told->id,
                                                .pid = told->pid,
                                                .command = told->command,
                                                .gone = told->gone});
        for (uint32_t i = 0; !entry->listing.bytes && i < entry->report.row_count; i++) {
            const struct wire_row *row = &entry->report.rows[i];
            party_note(accounts,
                       (struct party){.id = row->owner, .pid = row->pid, .gone = row->gone});
        }
    }
    sort(accounts->parties, accounts->party_count, sizeof(struct party), party_order);
}

/* ---- Places and rows ---- */

static bool piece_names_gpu(const struct listing_piece *piece)
{
    return memcmp(piece->uuid, (unsigned char[BACKEND_UUID_SIZE]){0}, sizeof(piece->uuid)) != 0;
}

static bool piece_is_rocm(const struct listing_piece *piece)
{
    return piece->backend == IPCCACHE_BACKEND_HIP || piece->backend == IPCCACHE_BACKEND_HSA;
}

static struct place place_of(const struct listing_piece *piece)
{
    if (piece->backend == IPCCACHE_BACKEND_HOST)
        return (struct place){PLACE_HOST, {"host"}};
    if (!piece_names_gpu(piece))
        return (struct place){PLACE_UNKNOWN_GPU, {"GPU-?"}};
    struct place place = {PLACE_GPU, {"GPU-"}};
    char *at = place.name.chars + strlen(place.name.chars);
    if (piece_is_rocm(piece)) { /* its UUID is text already */
        memcpy(at, piece->uuid, sizeof(piece->uuid));
        return place;
    }
    for (int i = 0; i < BACKEND_UUID_SIZE; i++) {
        if (i == 4 || i == 6 || i == 8 || i == 10)
            *at++ = '-';
        *at++ = "0123456789abcdef"[piece->uuid[i] >> 4];
        *at++ = "0123456789abcdef"[piece->uuid[i] & 15];
    }
    return place;
}

static int account_order(const void *left, const void *right)
{
    const struct account *a = left;
    const struct account *b = right;
    if (a->process != b->process)
        return COMPARE((uintptr_t)a->process, (uintptr_t)b->process);
    if (a->place.kind != b->place.kind)
        return COMPARE(a->place.kind, b->place.kind);
    int order = strcmp(a->place.name.chars, b->place.name.chars);
    return order ? order : COMPARE((uintptr_t)a->owner, (uintptr_t)b->owner);
}

/* Finds or inserts it. Valid until the list's next one. */
static struct account *account_for(struct account_list *list, const struct party *process,
                                   const struct party *owner, const struct place *place)
{
    struct account wanted = {.process = process, .owner = owner, .place = *place};
    size_t low = 0;
    for (size_t high = list->count; low < high;) {
        size_t middle = (low + high) / 2;
        int order = account_order(&list->rows[middle], &wanted);
        if (order == 0)
            return &list->rows[middle];
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    list->rows = grow(list->rows, list->count, sizeof(wanted));
    memmove(list->rows + low + 1, list->rows + low, (list->count++ - low) * sizeof(wanted));
    list->rows[low] = wanted;
    return &list->rows[low];
}

/* ---- One allocation or chunk ---- */

/* All the claims on it: its owner's first, then each holder's together. */
struct memory {
    const struct claim *claims, *mappings, *end;
    const struct party *owner;
    struct place place;
    bool live; /* an export covers it, as far as anybody knows */
};

static struct memory memory_of(const struct accounts *accounts, const struct claim *claims,
                               const struct claim *end)
{
    struct memory memory = {.claims = claims,
                            .mappings = claims,
                            .end = end,
                            .owner = accounts_find_party(accounts, claims->piece->owner)};
    while (memory.mappings < end && memory.mappings->piece->role == PIECE_EXPORTED)
        memory.mappings++;
    const struct listing_piece *located = claims->piece;
    for (const struct claim *at = claims; at < (memory.mappings > claims ? memory.mappings : end);
         at++) {
        memory.live |= !(at->piece->flags & PIECE_ENDED);
        located = piece_names_gpu(located) ? located : at->piece;
    }
    memory.live &= !(memory.owner && memory.owner->gone);
    memory.place = place_of(located);
    return memory;
}

/* To its owner's figures, and to the totals. */
static void memory_count_once(struct accounts *accounts, const struct memory *memory,
                              uint64_t bytes, bool held, bool inexact)
{
    struct account *rows[] = {
        account_for(&accounts->totals, NULL, NULL, &memory->place),
        memory->owner ? account_for(&accounts->usages, memory->owner, NULL, &memory->place) : NULL};
    for (size_t i = 0; i < 2 && rows[i]; i++) {
        rows[i]->bytes += bytes;
        rows[i]->exported += memory->live && memory->owner ? bytes : 0;
        rows[i]->held += held ? bytes : 0;
        rows[i]->stuck += memory->live ? 0 : bytes;
        rows[i]->inexact |= inexact;
    }
    accounts->unmatched |= inexact;
}

static void memory_count_for_owner(struct accounts *accounts, const struct memory *memory)
{
    const struct listing_piece *first = memory->claims->piece;
    if (!party_has_listed(memory->owner) && !(first->flags & PIECE_BORROWED)) {
        memory_count_once(accounts, memory, first->bytes, true, !first->id);
        return;
    }
    /* A stamp is short, so two allocations can share one. Their ids tell them apart. */
    for (const struct claim *at = memory->claims; at < memory->mappings;) {
        const struct listing_piece *piece = at->piece;
        bool held = false;
        for (; at < memory->mappings && at->piece->id == piece->id; at++)
            held |= (at->piece->flags & PIECE_HELD) != 0;
        memory_count_once(accounts, memory, piece->bytes, held, false);
    }
}

/* Takes one holder's claims from `at` on, and gives the next holder's. */
static const struct claim *memory_count_for_holder(struct accounts *accounts,
                                                   const struct memory *memory,
                                                   const struct claim *at)
{
    const struct party *holder = at->process;
    const struct listing_piece *piece = at->piece;
    struct account *usage = account_for(&accounts->usages, holder, NULL, &memory->place);
    struct account *holding =
        account_for(&accounts->holdings, holder, memory->owner, &memory->place);
    bool idle = true;
    for (; at < memory->end && at->process == holder; at++) {
        uint16_t flags = at->piece->flags;
        holding->mappings += (flags & PIECE_FIRST) != 0;
        holding->mappings_in_use += (flags & PIECE_FIRST) && (flags & PIECE_IN_USE);
        idle &= !(flags & (PIECE_IN_USE | PIECE_PINNED));
    }
    bool borrowed = piece->flags & PIECE_BORROWED;
    holding->stuck += memory->live || borrowed ? 0 : piece->bytes;
    struct account *rows[] = {usage, holding};
    for (size_t i = 0; i < 2; i++) {
        rows[i]->mapped += piece->bytes;
        rows[i]->idle += idle ? piece->bytes : 0;
        rows[i]->inexact |= !piece->id && !borrowed;
    }
    accounts->unmatched |= holding->inexact;
    return at;
}

/* ---- The processes' answers ---- */

static struct claim claim_of(const struct party *process, const struct listing_piece *piece)
{
    bool chunk = piece->flags & PIECE_CHUNK;
    uint64_t vendor = piece_is_rocm(piece) ? IPCCACHE_BACKEND_HIP : piece->backend;
    return (struct claim){
        piece,
        process,
        {piece->owner, 2 * vendor + chunk, chunk ? piece->id : descriptor_stamp(piece->id)}};
}

static int claim_order(const void *left, const void *right)
{
    const struct claim *a = left;
    const struct claim *b = right;
    int order = memcmp(a->key, b->key, sizeof(a->key));
    if (order)
        return order;
    if (a->piece->role != b->piece->role)
        return COMPARE(a->piece->role, b->piece->role);
    return a->process != b->process ? COMPARE(a->process, b->process)
                                    : COMPARE(a->piece->id, b->piece->id);
}

static void accounts_add_claims(struct accounts *accounts, const struct claim *claims, size_t count)
{
    for (size_t first = 0, end; first < count; first = end) {
        /* A piece with no id matches no other. */
        for (end = first + 1; end < count && claims[first].piece->id &&
                              memcmp(claims[first].key, claims[end].key, sizeof(claims->key)) == 0;)
            end++;
        struct memory memory = memory_of(accounts, claims + first, claims + end);
        memory_count_for_owner(accounts, &memory);
        for (const struct claim *at = memory.mappings; at < memory.end;)
            at = memory_count_for_holder(accounts, &memory, at);
    }
}

static void accounts_add_helper(struct accounts *accounts, const struct party *process,
                                const struct listing_piece *piece)
{
    struct place place = place_of(piece);
    account_for(&accounts->totals, NULL, NULL, &place)->helper += piece->bytes;
    account_for(&accounts->usages, process, NULL, &place)->helper += piece->bytes;
}

static void accounts_add_listings(struct accounts *accounts)
{
    struct claim *claims = NULL;
    size_t count = 0;
    for (size_t i = 0; i < accounts->party_count; i++) {
        const struct party *process = &accounts->parties[i];
        for (const struct listing_piece *piece = NULL;
             process->entry &&
             (piece = listing_next(&process->entry->listing, LISTING_PIECE, piece));) {
            if (piece->role == PIECE_HELPER)
                accounts_add_helper(accounts, process, piece);
            if (piece->role != PIECE_EXPORTED && piece->role != PIECE_MAPPED)
                continue;
            claims = grow(claims, count, sizeof(*claims));
            claims[count++] = claim_of(process, piece);
        }
    }
    sort(claims, count, sizeof(*claims), claim_order);
    accounts_add_claims(accounts, claims, count);
    free(claims);
}

/* A report alone does not say where its bytes lie, nor which of them others have counted, so it
 * gets rows of its own and adds nothing to the totals. */
static void accounts_add_report(struct accounts *accounts, const struct party *process)
{
    static const struct place unknown = {PLACE_UNKNOWN, {"?"}};
    const struct wire_report *report = &process->entry->report;
    accounts->partial |= !process->entry->answered || report->exports || report->ended_exports;
    if (!process->entry->answered)
        return;
    struct account *usage = account_for(&accounts->usages, process, NULL, &unknown);
    usage->exported = report->exported_bytes;
    usage->held = usage->stuck = report->ended_bytes;
    usage->bytes = usage->exported + usage->stuck;
    usage->mapped = report->mapped_bytes;
    usage->idle = report->idle_bytes;
    usage->inexact = true;
    for (const struct wire_row *row = report->rows; row < report->rows + report->row_count; row++) {
        const struct party *owner = accounts_find_party(accounts, row->owner);
        struct account *holding = account_for(&accounts->holdings, process, owner, &unknown);
        holding->mappings = row->mappings;
        holding->mappings_in_use = row->mappings_in_use;
        holding->mapped = row->bytes;
        holding->idle = row->idle_bytes;
        holding->stuck = row->gone ? row->bytes : 0;
        holding->inexact = true;
        accounts->partial |= !party_has_listed(owner);
    }
}

/* What holders show of a living owner that listed nothing is only a part of its figures. */
static void accounts_drop_guesses(struct account_list *usages)
{
    size_t kept = 0;
    for (size_t i = 0; i < usages->count; i++) {
        const struct account *row = &usages->rows[i];
        if (party_has_listed(row->process) || row->process->gone ||
            row->place.kind == PLACE_UNKNOWN)
            usages->rows[kept++] = *row;
    }
    usages->count = kept;
}

struct accounts accounts_make(const struct processes *all)
{
    struct accounts accounts = {0};
    parties_collect(&accounts, all);
    accounts_add_listings(&accounts);
    for (size_t i = 0; i < accounts.party_count; i++) {
        const struct party *party = &accounts.parties[i];
        if (party->entry && !party_has_listed(party))
            accounts_add_report(&accounts, party);
        accounts.partial |= !party->entry && !party->gone;
    }
    accounts_drop_guesses(&accounts.usages);
    for (size_t i = 0; i < accounts.totals.count; i++)
        accounts.totals.rows[i].inexact |= accounts.partial;
    for (size_t i = 0; i < accounts.usages.count; i++)
        accounts.usages.rows[i].inexact |=
            accounts.partial && accounts.usages.rows[i].process->gone;
    return accounts;
}

void accounts_free(struct accounts *accounts)
{
    free(accounts->parties);
    free(accounts->totals.rows);
    free(accounts->usages.rows);
    free(accounts->holdings.rows);
}
