/* Reading a command's options. A mistake ends the program with EXIT_USAGE. */
#ifndef IPCCACHE_TOOLS_OPTIONS_H
#define IPCCACHE_TOOLS_OPTIONS_H

#include "tools/text.h"

#include <getopt.h>
#include <stdbool.h>

enum {
    EXIT_USAGE = 2
};

struct command {
    const char *name;
    const char *synopsis; /* what follows "usage: " */
    const char *summary;
    const char *help;
    const struct option *options; /* long ones, ending with OPTIONS_END */
    bool operands_end_options;
    int (*run)(const struct command *command, int argc, char **argv);
};

/* clang-format off */
#define OPTIONS_END {"help", no_argument, NULL, 'h'}, {NULL, 0, NULL, 0}
/* clang-format on */

#define usage_error(command, ...) (complain(__VA_ARGS__), usage_exit(command))
_Noreturn void usage_exit(const struct command *command);
void usage_print(const struct command *command);

/* The next option's `val`, with its argument in optarg; 0 after the last. Answers --help itself. */
int option_next(const struct command *command, int argc, char **argv);
void option_no_operands(const struct command *command, int argc, char **argv);
/* A decimal number from 1 to `most`. */
unsigned option_number(const struct command *command, const char *what, const char *text,
                       unsigned most);
/* A time as the settings take it, from 1 ms to an hour. */
unsigned option_milliseconds(const struct command *command, const char *what, const char *text);

#endif
