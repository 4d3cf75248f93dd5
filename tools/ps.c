/* `ipccache ps`: what each process exports, and whose memory it maps. */
#include "tools/commands.h"
#include "tools/json.h"
#include "tools/processes.h"
#include "tools/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    DEFAULT_TIMEOUT_MS = 1000
};

static double hit_rate(const struct wire_report *report)
{
    double all = (double)report->hits + (double)report->misses;
    return all > 0 ? (double)report->hits / all : NAN;
}

static void pid_cell(struct table *table, unsigned pid)
{
    table_cell(table, "%.0u%s", pid, pid ? "" : "?");
}

static void size_cell(struct table *table, uint64_t bytes)
{
    table_cell(table, "%s", text_bytes((double)bytes).chars);
}

static void mapping_cells(struct table *table, uint64_t count, uint64_t in_use, uint64_t bytes,
                          uint64_t idle_bytes)
{
    table_cell(table, "%" PRIu64, count);
    table_cell(table, "%" PRIu64, in_use);
    size_cell(table, bytes);
    size_cell(table, idle_bytes);
}

static const char *process_state(const struct wire_report *report)
{
    if (report->pinned_bytes > 0)
        return "pinning";
    return report->closes_pending > 0 ? "closing" : "ok";
}

static void process_cells(struct table *table, const struct survey_entry *entry)
{
    const struct wire_report *report = &entry->report;
    pid_cell(table, (unsigned)entry->pid);
    table_cell(table, "%s", report->name);
    if (!entry->answered) {
        table_row(table, "silent|-|-|-|-|-|-|-|-");
        return;
    }
    table_cell(table, "%s", process_state(report));
    table_cell(table, "%" PRIu64, report->exports);
    size_cell(table, report->exported_bytes);
    size_cell(table, report->ended_bytes);
    mapping_cells(table, report->mappings, report->mappings_in_use, report->mapped_bytes,
                  report->idle_bytes);
    if (isnan(hit_rate(report)))
        table_cell(table, "-");
    else
        table_cell(table, "%.1f%%", 100 * hit_rate(report));
}

/* The owner's own entry, which gives its pid as this process sees it. */
static const struct survey_entry *owner_of(const struct processes *all, const struct wire_row *row)
{
    for (size_t i = 0; i < all->count; i++)
        if (all->entries[i].id == row->owner)
            return &all->entries[i];
    return NULL;
}

static unsigned owner_pid(const struct processes *all, const struct wire_row *row)
{
    const struct survey_entry *owner = owner_of(all, row);
    return owner ? (unsigned)owner->pid : row->pid;
}

static const char *owner_state(const struct wire_row *row)
{
    if (row->owner == 0)
        return "unknown";
    return row->gone ? "gone" : "alive";
}

static void print_tables(const struct processes *all)
{
    if (all->count == 0) {
        printf("No process of yours is sharing memory through libipccache in ");
        text_print(stdout, all->dir);
        printf(".\n");
        return;
    }
    struct table table = {.alignment = "rllrrrrrrrr"};
    table_row(&table, "PID|NAME|STATE|EXPORTS|EXPORTED|STUCK|MAPPINGS|IN USE|MAPPED|IDLE|HITS");
    bool any_rows = false;
    for (size_t i = 0; i < all->count; i++) {
        process_cells(&table, &all->entries[i]);
        any_rows |= all->entries[i].report.row_count > 0;
    }
    table_print(&table);
    if (!any_rows)
        return;

    putchar('\n');
    table.alignment = "rlrllrrrr";
    table_row(&table, "HOLDER|NAME|OWNER|NAME|STATE|MAPPINGS|IN USE|MAPPED|IDLE");
    for (const struct survey_entry *holder = all->entries; holder < all->entries + all->count;
         holder++) {
        for (size_t i = 0; i < holder->report.row_count; i++) {
            const struct wire_row *row = &holder->report.rows[i];
            const struct survey_entry *owner = owner_of(all, row);
            pid_cell(&table, (unsigned)holder->pid);
            table_cell(&table, "%s", holder->report.name);
            pid_cell(&table, owner_pid(all, row));
            table_cell(&table, "%s", owner ? owner->report.name : "");
            table_cell(&table, "%s", owner_state(row));
            mapping_cells(&table, row->mappings, row->mappings_in_use, row->bytes, row->idle_bytes);
        }
    }
    table_print(&table);
}

static void print_pins(const struct processes *all)
{
    for (const struct survey_entry *entry = all->entries; entry < all->entries + all->count;
         entry++)
        if (entry->answered && entry->report.pinned_bytes > 0)
            printf("\nProcess %d pins %s that it no longer uses: %s.\n", entry->pid,
                   text_bytes((double)entry->report.pinned_bytes).chars,
                   wire_pin_cause(entry->report.pinned_by));
}

static void print_text(const struct processes *all)
{
    print_tables(all);
    print_pins(all);
}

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

static void print_json_report(struct json *json, const struct processes *all,
                              const struct wire_report *report)
{
    json_string(json, "name", report->name);
    json_integer(json, "exports", report->exports);
    json_integer(json, "exported_bytes", report->exported_bytes);
    json_integer(json, "stuck_exports", report->ended_exports);
    json_integer(json, "stuck_bytes", report->ended_bytes);
    json_integer(json, "mappings", report->mappings);
    json_integer(json, "mappings_in_use", report->mappings_in_use);
    json_integer(json, "mapped_bytes", report->mapped_bytes);
    json_integer(json, "idle_bytes", report->idle_bytes);
    json_integer(json, "pinned_bytes", report->pinned_bytes);
    json_string(json, "pinned_by", report->pinned_bytes ? wire_pin_cause(report->pinned_by) : NULL);
    json_integer(json, "closes_pending", report->closes_pending);
    json_bool(json, "manual_close", report->manual_close != 0);
    json_integer(json, "hits", report->hits);
    json_integer(json, "misses", report->misses);
    json_integer(json, "evictions", report->evictions);
    json_number(json, "hit_rate", hit_rate(report));
    json_open(json, "owners", '[');
    for (const struct wire_row *row = report->rows; row < report->rows + report->row_count; row++) {
        json_open(json, NULL, '{');
        ps_json_identity(json, row->owner, owner_pid(all, row));
        json_string(json, "state", owner_state(row));
        json_integer(json, "mappings", row->mappings);
        json_integer(json, "mappings_in_use", row->mappings_in_use);
        json_integer(json, "mapped_bytes", row->bytes);
        json_integer(json, "idle_bytes", row->idle_bytes);
        json_close(json, '}');
    }
    json_close(json, ']');
}

static void print_json(const struct processes *all)
{
    struct json json = {.out = stdout};
    json_open(&json, NULL, '{');
    json_string(&json, "dir", all->dir);
    json_open(&json, "processes", '[');
    for (const struct survey_entry *entry = all->entries; entry < all->entries + all->count;
         entry++) {
        json_open(&json, NULL, '{');
        ps_json_identity(&json, entry->id, (unsigned)entry->pid);
        json_bool(&json, "silent", !entry->answered);
        if (entry->answered)
            print_json_report(&json, all, &entry->report);
        json_close(&json, '}');
    }
    json_close(&json, ']');
    json_close(&json, '}');
}

static int ps_main(const struct command *command, int argc, char **argv)
{
    bool json = false;
    unsigned timeout_ms = DEFAULT_TIMEOUT_MS;
    for (int option; (option = option_next(command, argc, argv));) {
        if (option == 't')
            timeout_ms = option_milliseconds(command, "--timeout", optarg);
        else
            json = true;
    }
    option_no_operands(command, argc, argv);
    struct processes all = processes_ask(timeout_ms, 0);
    (json ? print_json : print_text)(&all);
    free(all.entries);
    return EXIT_SUCCESS;
}

const struct command command_ps = {
    .name = "ps",
    .synopsis = "ipccache ps [--json] [--timeout TIME]",
    .summary = "Show what your processes export, and whose memory they map",
    .help = "It asks the processes that share your IPCCACHE_DIR. One that is stopped shows as\n"
            "silent; one with IPCCACHE_TRACK=n does not show. One that is pinning has memory that\n"
            "its close could not give back; the cause is printed below the tables.\n\n"
            "  STUCK   freed or revoked by this process, but still mapped by a holder\n"
            "  MAPPED  other processes' memory that this one keeps alive\n"
            "  IDLE    the part of that which `ipccache trim PID` would unmap\n\n"
            "  --json          print JSON\n"
            "  --timeout TIME  how long to wait for answers (default: 1s)\n",
    .options = (const struct option[]){{"json", no_argument, NULL, 'j'},
                                       {"timeout", required_argument, NULL, 't'},
                                       OPTIONS_END},
    .run = ps_main,
};
