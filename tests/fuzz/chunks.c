/* Runs of VMM chunks with damaged layouts, questions and answers, on a driver that only keeps
 * count. Its addresses are made up, and never touched. */
#include "backend/common/chunks.h"
#include "base/error.h"
#include "fake_owner.h"
#include "ipc/fetch.h"
#include "ipc/page.h"

enum {
    CHUNKS = WIRE_MAX_PARTS + 8, /* so that a list can take two answers */
    CHUNK_SIZE = 1 << 21,
    MOST_STEPS = 16
};

enum option {
    DAMAGE_LAYOUT = 1 << 0,
    DAMAGE_MESSAGES = 1 << 1,
    NO_LAYOUT = 1 << 2,
    FAIL = 1 << 3, /* one of the driver's next calls */
    CLOSE = 1 << 4,
};

static struct backend_memory owned[CHUNKS];

static struct {
    uintptr_t next_address;
    long reservations;
    struct range *mapped; /* of struct imported */
    unsigned calls_to_failure;
} card;

struct imported {
    struct range node;
    uint64_t id;
};

static ipccache_status_t share_part(const struct backend_memory *memory,
                                    const struct backend_share *share, struct backend_part *part)
{
    (void)share;
    part->size = memory->size;
    memcpy(part->data, &memory->id, sizeof(memory->id));
    return IPCCACHE_SUCCESS;
}

/* ---- The driver ---- */

static ipccache_status_t card_call(void)
{
    return card.calls_to_failure && --card.calls_to_failure == 0
               ? error_set(IPCCACHE_ERR_DRIVER, "a planted failure")
               : IPCCACHE_SUCCESS;
}

static struct imported *card_at(const char *ptr, size_t size)
{
    struct range *node = range_next(card.mapped, (uintptr_t)ptr, (uintptr_t)ptr + size, NULL);
    return node ? CONTAINER_OF(node, struct imported, node) : NULL;
}

static ipccache_status_t card_reserve(const struct backend_request *request, size_t size,
                                      char **base, enum backend_refusal *refusal)
{
    (void)refusal;
    REQUIRE(size >= request->size && size < UINT64_C(1) << 40);
    ipccache_status_t status = card_call();
    card.reservations += status == IPCCACHE_SUCCESS;
    *base = (char *)card.next_address;
    card.next_address += size;
    return status;
}

static void card_unreserve(const struct window *window)
{
    REQUIRE(!card_at(window->base, window_size(window)) && card.reservations-- > 0);
}

static ipccache_status_t card_map(const struct backend_request *request, struct chunk *chunk,
                                  const struct backend_part *part, enum backend_refusal *refusal)
{
    (void)request;
    (void)refusal;
    REQUIRE(chunk->size == part->size && !card_at(chunk->base, chunk->size));
    ipccache_status_t status = card_call();
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct imported *imported = calloc(1, sizeof(*imported));
    REQUIRE(imported);
    imported->node.start = (uintptr_t)chunk->base;
    imported->node.end = imported->node.start + chunk->size;
    memcpy(&imported->id, part->data, sizeof(imported->id));
    range_insert(&card.mapped, &imported->node);
    chunk->mapped = true;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t card_finish(const struct backend_request *request, char *base, size_t size,
                                     enum backend_refusal *refusal)
{
    (void)request;
    (void)refusal;
    REQUIRE(range_uncovered(card.mapped, (uintptr_t)base, (uintptr_t)base + size) == 0);
    return card_call();
}

static enum backend_closure card_unmap(struct window *window, struct chunk **chunks, size_t count,
                                       enum chunks_unmapping how)
{
    (void)how;
    for (size_t i = 0; i < count; i++) {
        struct imported *imported = card_at(chunks[i]->base, 1);
        REQUIRE(imported && chunks[i]->base >= window->base &&
                chunks[i]->base + chunks[i]->size <= window->base + window_size(window));
        if (card_call() != IPCCACHE_SUCCESS)
            return BACKEND_CLOSE_FAILED;
        range_remove(&card.mapped, &imported->node);
        free(imported);
        chunks[i]->mapped = false;
    }
    return BACKEND_CLOSED;
}

static struct chunks_driver driver = {.reserve = card_reserve,
                                      .unreserve = card_unreserve,
                                      .map = card_map,
                                      .finish = card_finish,
                                      .unmap = card_unmap};

/* ---- The holder ---- */

struct holder {
    struct backend_mapping mappings[MOST_STEPS];
    int count;
    bool misled; /* so that a window may have other chunks than it believes */
};

static ipccache_status_t open_range(const struct backend_range *range,
                                    const struct backend_share *share,
                                    struct backend_mapping *mapping)
{
    static const struct page page;
    static const struct link link = {.view.page = &page};
    struct wait_limit limit = {.may_wait = true};
    wait_restart(&limit);
    struct fetch fetch = {.source = {fetch_next},
                          .inventory = {fetch_list},
                          .locator.owner = fake_serve_chunks(range),
                          .link = &link,
                          .many_parts = true,
                          .limit = &limit};
    const struct backend_request request = {.ctx = &(struct backend_context){0},
                                            .handle = share->handle,
                                            .extra_size = share->extra_size,
                                            .size = range->size,
                                            .owner = fetch.locator.owner,
                                            .inventory = &fetch.inventory,
                                            .limit = &limit};
    ipccache_status_t status = chunks_open(&driver, &request, &fetch.source, mapping,
                                           &(enum backend_refusal){BACKEND_REFUSED_FINAL});
    fetch_end(&fetch);
    fake_hang_up();
    return status;
}

static void open_one(struct holder *holder, unsigned options, struct input *input)
{
    static const struct backend_kind kind = {.share_part = share_part};
    size_t first = input_byte(input) % CHUNKS;
    struct backend_range range = {
        .kind = &kind, .parts = owned + first, .count = 1 + input_byte(input) % (CHUNKS - first)};
    range.size = range.count * CHUNK_SIZE;
    struct backend_share share = {0};
    if (!(options & NO_LAYOUT))
        layout_write(&share, range.parts, range.count, first * CHUNK_SIZE,
                     (CHUNKS - first) * CHUNK_SIZE - range.size);
    if (options & DAMAGE_LAYOUT)
        input_damage(input, share.handle, sizeof(struct layout));
    if (options & DAMAGE_MESSAGES)
        fake_damage_next_answer(input);
    holder->misled |= options & (DAMAGE_LAYOUT | DAMAGE_MESSAGES);

    struct backend_mapping *mapping = &holder->mappings[holder->count];
    *mapping = (struct backend_mapping){0};
    bool opened = fuzz_succeeded(open_range(&range, &share, mapping));
    holder->count += opened || mapping->left_over;
    REQUIRE(opened || options & (DAMAGE_LAYOUT | DAMAGE_MESSAGES | FAIL));
    if (!opened)
        return;
    uintptr_t base = (uintptr_t)mapping->base;
    REQUIRE(mapping->size == range.size &&
            range_uncovered(card.mapped, base, base + range.size) == 0);
    for (size_t i = 0; i < range.count && !holder->misled; i++)
        REQUIRE(card_at(mapping->base + i * CHUNK_SIZE, 1)->id == range.parts[i].id);
}

static void close_one(struct holder *holder, int index)
{
    if (chunks_close(&driver, &holder->mappings[index]) <= BACKEND_LOST)
        holder->mappings[index] = holder->mappings[--holder->count];
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    fuzz_start();
    fake_start();
    for (size_t i = 0; i < CHUNKS; i++)
        owned[i] = (struct backend_memory){
            .base = (char *)((i + 1000) * CHUNK_SIZE), .size = CHUNK_SIZE, .id = i + 1};
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    struct holder holder = {0};
    driver.rules.one_chunk_size = driver.rules.unmap_waits = input_byte(&input) % 2;
    card.next_address = CHUNK_SIZE;
    for (int i = 0; i < MOST_STEPS && input.size > 0; i++) {
        unsigned options = input_byte(&input);
        card.calls_to_failure = options & FAIL ? input_byte(&input) : 0;
        if (options & CLOSE && holder.count > 0)
            close_one(&holder, (int)input_byte(&input) % holder.count);
        else
            open_one(&holder, options, &input);
    }
    card.calls_to_failure = 0;
    for (int left = holder.count; left > 0; left--)
        close_one(&holder, 0);
    REQUIRE(holder.count == 0 && !card.mapped && card.reservations == 0);
    fuzz_require_few_fds();
    return 0;
}
