/* A table for the terminal, with columns as wide as their contents. */
#ifndef IPCCACHE_TOOLS_TABLE_H
#define IPCCACHE_TOOLS_TABLE_H

#include "base/error.h"

#include <stdbool.h>

struct table {
    const char *alignment; /* a letter per column, 'l' or 'r' */
    bool fits_terminal;    /* on a terminal, the last column is cut to its width */
    char **cells;          /* this and the rest start as 0 */
    size_t count;
};

/* Cells are added row by row, and may hold any bytes. */
PRINTF_LIKE(2) void table_cell(struct table *table, const char *format, ...);
/* Cells given as words with '|' between them. */
void table_row(struct table *table, const char *cells);
/* Prints it on stdout and empties it. */
void table_print(struct table *table);

#endif
