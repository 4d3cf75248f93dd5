/* A table for the terminal, with columns as wide as their contents. */
#include "tools/table.h"

#include "tools/text.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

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

void table_print(struct table *table)
{
    size_t columns = strlen(table->alignment);
    size_t *widths = allocate(columns, sizeof(*widths));
    for (size_t i = 0; i < table->count; i++) {
        size_t width = text_width(table->cells[i]);
        if (width > widths[i % columns])
            widths[i % columns] = width;
    }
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
        owed += spare - before + 2;
        if (column == columns - 1) {
            putchar('\n');
            owed = 0;
        }
        free(table->cells[i]);
    }
    free(widths);
    free(table->cells);
    *table = (struct table){.alignment = table->alignment};
}
