/* The library as a holder, and as `ipccache ps`, against an owner that says anything. */
#include "base/clock.h"
#include "fake_owner.h"
#include "import/import.h"
#include "ipc/survey.h"
#include "tools/ps/accounts.h"
#include "wire.h"

#include <stdlib.h>

enum step {
    ACQUIRE,
    TRY_ACQUIRE,
    ATTACH,
    OPEN,
    LET_GO,
    TRIM,
    SURVEY,
    DAMAGE_ANSWER,
    DAMAGE_LINK,
    TELL,
    HANG_UP,
    END,
    EXPORT,
    STEP_KINDS
};

struct holder {
    struct fake_exports exports;
    ipccache_ref_t refs[MOST_STEPS];
    unsigned char *opened[MOST_STEPS];
    int ref_count, open_count;
};

static bool acquire(struct holder *holder, bool try)
{
    ipccache_ref_t *ref = &holder->refs[holder->ref_count];
    const ipccache_desc_t *desc = (void *)&holder->exports.host;
    uint64_t deadline = clock_after(FUZZ_PATIENCE_MS * CLOCK_MS);
    ipccache_status_t status;
    while ((status = (try ? ipc_handle_try_acquire : ipc_handle_acquire)(
                ref, desc, IPCCACHE_CURRENT_DEVICE)) == IPCCACHE_ERR_AGAIN)
        REQUIRE(try && clock_pause(deadline));
    holder->ref_count += fuzz_succeeded(status);
    return status == IPCCACHE_SUCCESS;
}

/* The owner says where in its segment the range starts, so only its bounds can be checked. */
static bool attach(const struct holder *holder)
{
    ipccache_ref_t ref;
    const ipccache_desc_t *desc = (void *)&holder->exports.plain;
    if (!fuzz_succeeded(ipc_handle_acquire(&ref, desc, IPCCACHE_CURRENT_DEVICE)))
        return false;
    REQUIRE(ref.size == FUZZ_MEMORY_SIZE);
    memset(ref.ptr, 0, ref.size);
    REQUIRE_OK(ipc_handle_release(&ref));
    return true;
}

static bool open_handle(struct holder *holder)
{
    void *ptr;
    if (!fuzz_succeeded(ipc_handle_open(&ptr, holder->exports.host.handle)))
        return false;
    holder->opened[holder->open_count++] = ptr;
    return true;
}

/* Whatever the owner has said since, what is held is still mapped, and whole. */
static void let_go(struct holder *holder)
{
    size_t last = FUZZ_MEMORY_SIZE - 1;
    while (holder->ref_count > 0) {
        ipccache_ref_t *ref = &holder->refs[--holder->ref_count];
        REQUIRE(((unsigned char *)ref->ptr)[last] == fuzz_byte_at(last));
        REQUIRE_OK(ipc_handle_release(ref));
    }
    while (holder->open_count > 0) {
        unsigned char *ptr = holder->opened[--holder->open_count];
        REQUIRE(ptr[last] == fuzz_byte_at(last));
        REQUIRE_OK(ipc_handle_close(ptr));
    }
}

static void survey(void)
{
    struct survey_entry *entries;
    size_t count;
    REQUIRE_OK(survey_run(FUZZ_PATIENCE_MS, 0, WIRE_LISTING, &entries, &count));
    for (size_t i = 0; i < count; i++)
        REQUIRE(entries[i].report.row_count <= WIRE_MAX_ROWS &&
                memchr(entries[i].report.name, '\0', WIRE_NAME_SIZE));
    struct accounts accounts = accounts_make(&(struct processes){entries, count, ""});
    for (size_t i = 0; i < accounts.party_count; i++)
        REQUIRE(!accounts.parties[i].command || strlen(accounts.parties[i].command) < UINT16_MAX);
    accounts_free(&accounts);
    for (size_t i = 0; i < count; i++)
        free(entries[i].listing.bytes);
    free(entries);
}

static void take_step(struct holder *holder, struct input *input)
{
    enum step step = input_byte(input) % STEP_KINDS;
    switch (step) {
    case ACQUIRE:
    case TRY_ACQUIRE:
        (void)acquire(holder, step == TRY_ACQUIRE);
        break;
    case ATTACH:
        (void)attach(holder);
        break;
    case OPEN:
        (void)open_handle(holder);
        break;
    case LET_GO:
        let_go(holder);
        break;
    case TRIM:
        REQUIRE_OK(ipccache_trim());
        break;
    case SURVEY:
        survey();
        break;
    case DAMAGE_ANSWER:
        fake_damage_next_answer(input);
        break;
    case DAMAGE_LINK:
        fake_damage_link(input);
        break;
    case TELL:
        fake_tell(input);
        break;
    case HANG_UP:
        fake_hang_up();
        break;
    case END:
        fake_end_exports();
        break;
    default:
        fake_export(&holder->exports);
    }
    import_read_owners(); /* as the service thread would, but within this input's coverage */
}

static void give_back(struct holder *holder)
{
    ipccache_stats_t stats;
    let_go(holder);
    REQUIRE_OK(ipccache_trim());
    REQUIRE_OK(ipccache_stats(&stats, sizeof(stats)));
    REQUIRE(stats.mappings == 0 && stats.mapped_bytes == 0);
}

void fuzz_holder(struct input *input)
{
    struct holder holder = {0};
    fake_export(&holder.exports);
    for (int i = 0; i < MOST_STEPS && input->size > 0; i++)
        take_step(&holder, input);
    fake_hang_up();
    import_read_owners();
    give_back(&holder);

    fake_export(&holder.exports);
    REQUIRE(acquire(&holder, false) && open_handle(&holder) && attach(&holder));
    give_back(&holder);
}
