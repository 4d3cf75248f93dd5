/* A table for the terminal, with columns as wide as their contents. */
#include "tools/table.h"

#include "tools/text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    COLUMN_GAP = 2,
    NARROWEST_CUT = 8
};

void table_cell(struct table *table, const char *format, ...)
{
    char **cells = reallocarray(table->cells, table->count + 1, sizeof(*cells));
    va_list args;
    va_start(args, format);
    if (!cells || vasprintf(&cells[table->count], format, args) < 0)
        die("out of memory");
    va_end(args);
    table->cells = cells;
    table->count++;
}

void table_row(struct table *table, const char *cells)
{
    do {
        size_t length = strcspn(cells, "|");
        table_cell(table, "%.*s", (int)length, cells);
        cells += length;
    } while (*cells++);
}

/* `widths` are those of the columns. */
static void table_fit_terminal(struct table *table, const size_t *widths, size_t columns)
{
    struct winsize terminal;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal) != 0 || terminal.ws_col == 0)
        return;
    size_t taken = 0;
    for (size_t i = 0; i < columns - 1; i++)
        taken += widths[i] + COLUMN_GAP;
    size_t room = terminal.ws_col > taken + NARROWEST_CUT ? terminal.ws_col - taken : NARROWEST_CUT;
    for (size_t i = columns - 1; i < table->count; i += columns)
        text_cut(table->cells[i], room);
}

void table_print(struct table *table)
{
    size_t columns = strlen(table->alignment);
    size_t *widths = allocate(columns, sizeof(*widths));
    for (size_t i = 0; i < table->count; i++) {
        size_t width = text_width(table->cells[i]);
        if (width > widths[i % columns])
            widths[i % columns] = width;
    }
    if (table->fits_terminal)
        table_fit_terminal(table, widths, columns);
    size_t owed = 0; /* Spaces wait for the next text, so that no line ends in them. */
    for (size_t i = 0; i < table->count; i++) {
        size_t column = i % columns;
        size_t spare = widths[column] - text_width(table->cells[i]);
        size_t before = table->alignment[column] == 'r' ? spare : 0;
        owed += before;
        if (table->cells[i][0]) {
            printf("%*s", (int)owed, "");
            text_print(stdout, table->cells[i]);
            owed = 0;
        }
        owed += spare - before + COLUMN_GAP;
        if (column == columns - 1) {
            putchar('\n');
            owed = 0;
        }
        free(table->cells[i]);
    }
    free(widths);
    free(table->cells);
    *table = (struct table){.alignment = table->alignment, .fits_terminal = table->fits_terminal};
}
