/* `ipccache ps --json`. Its keys are released: add to them, and change none. */
#include "tools/json.h"
#include "tools/ps/output.h"

#include <inttypes.h>

/* An identity is a string, since many readers of JSON keep only 53 bits of a number. */
static void ps_json_identity(struct json *json, uint64_t id, unsigned pid)
{
    char text[17];
    snprintf(text, sizeof(text), "%016" PRIx64, id);
    json_string(json, "id", id ? text : NULL);
    if (pid)
        json_integer(json, "pid", pid);
    else
        json_string(json, "pid", NULL);
}

static void ps_json_mappings(struct json *json, uint64_t count, uint64_t in_use, uint64_t bytes,
                             uint64_t idle_bytes)
{
    json_integer(json, "mappings", count);
    json_integer(json, "mappings_in_use", in_use);
    json_integer(json, "mapped_bytes", bytes);
    json_integer(json, "idle_bytes", idle_bytes);
}

static void ps_json_report(struct json *json, const struct accounts *accounts,
                           const struct wire_report *report)
{
    json_string(json, "name", report->name);
    json_integer(json, "exports", report->exports);
    json_integer(json, "exported_bytes", report->exported_bytes);
    json_integer(json, "stuck_exports", report->ended_exports);
    json_integer(json, "stuck_bytes", report->ended_bytes);
    ps_json_mappings(json, report->mappings, report->mappings_in_use, report->mapped_bytes,
                     report->idle_bytes);
    json_integer(json, "pinned_bytes", report->pinned_bytes);
    json_string(json, "pinned_by", report->pinned_bytes ? wire_pin_cause(report->pinned_by) : NULL);
    json_integer(json, "closes_pending", report->closes_pending);
    json_bool(json, "manual_close", report->manual_close != 0);
    json_integer(json, "hits", report->hits);
    json_integer(json, "misses", report->misses);
    json_integer(json, "evictions", report->evictions);
    json_number(json, "hit_rate", ps_hit_rate(report));
    json_open(json, "owners", '[');
    for (const struct wire_row *row = report->rows; row < report->rows + report->row_count; row++) {
        json_open(json, NULL, '{');
        const struct party *owner = accounts_find_party(accounts, row->owner);
        ps_json_identity(json, row->owner, owner && owner->entry ? owner->pid : row->pid);
        json_string(json, "state", ps_owner_state(row->owner, row->gone));
        ps_json_mappings(json, row->mappings, row->mappings_in_use, row->bytes, row->idle_bytes);
        json_close(json, '}');
    }
    json_close(json, ']');
}

/* Opens the row's object. */
static void ps_json_begin_row(struct json *json, const struct account *row)
{
    enum place_kind kind = row->place.kind;
    json_open(json, NULL, '{');
    json_string(json, "kind",
                kind == PLACE_UNKNOWN ? NULL
                : kind == PLACE_HOST  ? "host"
                                      : "device");
    json_string(json, "gpu", kind == PLACE_GPU ? row->place.name.chars : NULL);
    json_bool(json, "exact", !row->inexact);
}

/* A process's rows of the list; with NULL, the totals. */
static void ps_json_memory(struct json *json, const struct account_list *list,
                           const struct party *process)
{
    json_open(json, "memory", '[');
    for (size_t i = 0; i < list->count; i++) {
        const struct account *row = &list->rows[i];
        if (row->process != process)
            continue;
        ps_json_begin_row(json, row);
        json_integer(json, "shared_bytes", row->bytes);
        json_integer(json, "exported_bytes", row->exported);
        json_integer(json, "held_bytes", row->held);
        json_integer(json, "stuck_bytes", row->stuck);
        if (process) {
            json_integer(json, "mapped_bytes", row->mapped);
            json_integer(json, "idle_bytes", row->idle);
        }
        json_integer(json, "helper_bytes", row->helper);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void ps_json_holdings(struct json *json, const struct account_list *list,
                             const struct party *holder)
{
    static const struct party nobody;
    json_open(json, "holdings", '[');
    for (size_t i = 0; i < list->count; i++) {
        const struct account *row = &list->rows[i];
        if (row->process != holder)
            continue;
        const struct party *owner = row->owner ? row->owner : &nobody;
        ps_json_begin_row(json, row);
        json_open(json, "owner", '{');
        ps_json_identity(json, owner->id, owner->pid);
        json_string(json, "state", ps_owner_state(row->owner, owner->gone));
        json_string(json, "command", owner->command);
        json_close(json, '}');
        ps_json_mappings(json, row->mappings, row->mappings_in_use, row->mapped, row->idle);
        json_integer(json, "stuck_bytes", row->stuck);
        json_close(json, '}');
    }
    json_close(json, ']');
}

/* Those that were asked, or else the dead owners. */
static void ps_json_parties(struct json *json, const struct accounts *accounts, bool asked)
{
    json_open(json, asked ? "processes" : "gone_owners", '[');
    for (size_t i = 0; i < accounts->party_count; i++) {
        const struct party *party = &accounts->parties[i];
        if (asked ? !party->entry : !party->gone)
            continue;
        json_open(json, NULL, '{');
        ps_json_identity(json, party->id, party->pid);
        json_string(json, "command", party->command);
        if (!asked) {
            ps_json_memory(json, &accounts->usages, party);
        } else {
            json_bool(json, "silent", !party->entry->answered);
            if (party->entry->answered) {
                ps_json_report(json, accounts, &party->entry->report);
                ps_json_memory(json, &accounts->usages, party);
                ps_json_holdings(json, &accounts->holdings, party);
            }
        }
        json_close(json, '}');
    }
    json_close(json, ']');
}

void ps_print_json(const struct processes *all, const struct accounts *accounts)
{
    struct json json = {.out = stdout};
    json_open(&json, NULL, '{');
    json_string(&json, "dir", all->dir);
    json_bool(&json, "complete", !accounts->partial);
    ps_json_memory(&json, &accounts->totals, NULL);
    ps_json_parties(&json, accounts, true);
    ps_json_parties(&json, accounts, false);
    json_close(&json, '}');
}
