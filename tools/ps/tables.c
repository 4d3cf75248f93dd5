/* `ipccache ps` for people: the totals, the processes, who maps whose memory, and notes. */
#include "tools/ps/output.h"
#include "tools/table.h"

#include <inttypes.h>
#include <string.h>

enum {
    SHORT_GPU_NAME = sizeof("GPU-01234567") - 1
};

struct view {
    const struct accounts *accounts;
    bool everything;
    bool hides_host; /* beside a GPU's rows; a process that has nothing else keeps its own */
    bool helpers;    /* some process has a helper context */
    bool has_hidden; /* a row has been left out */
    struct table table;
};

static void pid_cell(struct view *view, const struct party *party)
{
    unsigned pid = party ? party->pid : 0;
    table_cell(&view->table, "%.0u%s", pid, pid ? "" : "?");
}

static void size_cell(struct view *view, const struct account *row, uint64_t bytes)
{
    table_cell(&view->table, "%s%s", row->inexact ? "~" : "", text_bytes((double)bytes).chars);
}

/* A GPU goes by the start of its name, unless another's starts alike. */
static void place_cell(struct view *view, const struct place *place)
{
    const struct account_list *totals = &view->accounts->totals;
    size_t alike = 0;
    for (size_t i = 0; i < totals->count; i++)
        alike += strncmp(totals->rows[i].place.name.chars, place->name.chars, SHORT_GPU_NAME) == 0;
    table_cell(&view->table, "%.*s", alike == 1 ? SHORT_GPU_NAME : INT_MAX, place->name.chars);
}

/* Without the program's folder, which would fill the column and tell no two pythons apart. */
static void command_cell(struct view *view, const struct party *party)
{
    const char *command = party->command;
    if (!command)
        command = party->entry && party->entry->report.name[0] ? party->entry->report.name : "?";
    if (command[0] == '/')
        command = (const char *)memrchr(command, '/', strcspn(command, " ")) + 1;
    table_cell(&view->table, "%s", command);
}

static void print_totals(struct view *view)
{
    const struct account_list *totals = &view->accounts->totals;
    if (totals->count == 0)
        return;
    view->table = (struct table){.alignment = view->helpers ? "lrrr" : "lrr"};
    table_row(&view->table, view->helpers ? "MEMORY|SHARED|STUCK|HELPERS" : "MEMORY|SHARED|STUCK");
    for (const struct account *row = totals->rows; row < totals->rows + totals->count; row++) {
        table_cell(&view->table, "%s", row->place.name.chars);
        size_cell(view, row, row->bytes);
        size_cell(view, row, row->stuck);
        if (view->helpers)
            size_cell(view, row, row->helper);
    }
    table_print(&view->table);
    putchar('\n');
}

static const char *process_state(const struct party *party)
{
    if (party->gone)
        return "gone";
    if (!party->entry->answered)
        return "silent";
    if (party->entry->report.pinned_bytes > 0)
        return "pinning";
    return party->entry->report.closes_pending > 0 ? "closing" : "ok";
}

static void counter_cells(struct view *view, const struct party *party)
{
    if (!party->entry || !party->entry->answered) {
        table_row(&view->table, "-|-");
        return;
    }
    const struct wire_report *report = &party->entry->report;
    table_cell(&view->table, "%" PRIu64, report->exports);
    if (isnan(ps_hit_rate(report)))
        table_cell(&view->table, "-");
    else
        table_cell(&view->table, "%.1f%%", 100 * ps_hit_rate(report));
}

/* row is NULL for a process that has none. Only its `first` row describes the process. */
static void process_cells(struct view *view, const struct party *party, const struct account *row,
                          bool first)
{
    pid_cell(view, party);
    table_cell(&view->table, "%s", first ? process_state(party) : "");
    if (row) {
        place_cell(view, &row->place);
        const uint64_t sizes[] = {row->exported, row->stuck, row->mapped, row->helper};
        for (size_t i = 0; i < 3U + view->helpers; i++)
            size_cell(view, row, sizes[i]);
    } else {
        table_row(&view->table, view->helpers ? "-|-|-|-|-" : "-|-|-|-");
    }
    if (!first) {
        table_row(&view->table, view->everything ? "||" : "");
        return;
    }
    if (view->everything)
        counter_cells(view, party);
    command_cell(view, party);
}

static void print_processes(struct view *view)
{
    char alignment[16];
    snprintf(alignment, sizeof(alignment), "rllrrr%s%sl", view->helpers ? "r" : "",
             view->everything ? "rr" : "");
    view->table = (struct table){.alignment = alignment, .fits_terminal = true};
    table_row(&view->table, "PID|STATE|MEMORY|EXPORTED|STUCK|MAPPED");
    if (view->helpers)
        table_row(&view->table, "HELPER");
    table_row(&view->table, view->everything ? "EXPORTS|HITS|COMMAND" : "COMMAND");
    const struct accounts *accounts = view->accounts;
    size_t next = 0;
    for (size_t i = 0; i < accounts->party_count; i++) {
        const struct party *party = &accounts->parties[i];
        bool first = true;
        for (; next < accounts->usages.count && accounts->usages.rows[next].process == party;
             first = false) {
            const struct account *row = &accounts->usages.rows[next++];
            if (!first && view->hides_host && row->place.kind == PLACE_HOST)
                view->has_hidden = true;
            else
                process_cells(view, party, row, first);
        }
        if (first && (party->entry || party->gone))
            process_cells(view, party, NULL, true);
    }
    table_print(&view->table);
    view->table = (struct table){0};
}

static void print_holdings(struct view *view)
{
    const struct account_list *holdings = &view->accounts->holdings;
    view->table = (struct table){.alignment = "rrllrrrrr"};
    for (size_t i = 0; i < holdings->count; i++) {
        const struct account *row = &holdings->rows[i];
        if (view->hides_host && row->place.kind == PLACE_HOST) {
            view->has_hidden = true;
            continue;
        }
        if (view->table.count == 0) {
            putchar('\n');
            table_row(&view->table, "HOLDER|OWNER|STATE|MEMORY|MAPPINGS|IN USE|MAPPED|IDLE|STUCK");
        }
        pid_cell(view, row->process);
        pid_cell(view, row->owner);
        table_cell(&view->table, "%s", ps_owner_state(row->owner, row->owner && row->owner->gone));
        place_cell(view, &row->place);
        table_cell(&view->table, "%" PRIu64, row->mappings);
        table_cell(&view->table, "%" PRIu64, row->mappings_in_use);
        size_cell(view, row, row->mapped);
        size_cell(view, row, row->idle);
        if (row->place.kind == PLACE_UNKNOWN && !row->stuck)
            table_cell(&view->table, "?");
        else
            size_cell(view, row, row->stuck);
    }
    table_print(&view->table);
}

static void print_notes(const struct processes *all, const struct view *view)
{
    bool unlisted = false;
    for (const struct survey_entry *entry = all->entries; entry < all->entries + all->count;
         entry++) {
        unlisted |= entry->answered && !entry->listing.bytes;
        if (entry->answered && entry->report.pinned_bytes > 0)
            printf("\nProcess %d pins %s that it no longer uses: %s.\n", entry->pid,
                   text_bytes((double)entry->report.pinned_bytes).chars,
                   wire_pin_cause(entry->report.pinned_by));
    }
    const struct accounts *accounts = view->accounts;
    if (unlisted || accounts->partial || accounts->unmatched || view->has_hidden)
        putchar('\n');
    if (unlisted)
        puts("? MEMORY: it sent only sums, as release 1.0 does. They may count bytes twice.");
    if (accounts->partial)
        puts("~ The totals may be too low: a process is silent, or sent only sums.");
    if (accounts->unmatched)
        puts("~ Some mappings cannot be matched with the others, and may be counted twice.");
    if (view->has_hidden)
        puts("Rows of host memory are left out; --all shows them.");
}

void ps_print_tables(const struct processes *all, const struct accounts *accounts, bool everything)
{
    if (all->count == 0) {
        printf("No process of yours is sharing memory through libipccache in ");
        text_print(stdout, all->dir);
        printf(".\n");
        return;
    }
    struct view view = {.accounts = accounts, .everything = everything};
    for (size_t i = 0; i < accounts->totals.count; i++) {
        view.hides_host |= !everything && accounts->totals.rows[i].place.kind != PLACE_HOST;
        view.helpers |= accounts->totals.rows[i].helper > 0;
    }
    print_totals(&view);
    print_processes(&view);
    print_holdings(&view);
    print_notes(all, &view);
}
