/* Reading a command's options. */
#include "tools/options.h"

#include "base/clock.h"
#include "base/parse.h"

#include <ctype.h>
#include <stdlib.h>

void usage_exit(const struct command *command)
{
    fprintf(stderr, "usage: %s\nAdd --help for more.\n", command->synopsis);
    exit(EXIT_USAGE);
}

void usage_print(const struct command *command)
{
    printf("usage: %s\n\n%s.\n\n%s", command->synopsis, command->summary, command->help);
}

int option_next(const struct command *command, int argc, char **argv)
{
    opterr = 0;
    int before = optind;
    const char *letters = command->operands_end_options ? "+:h" : ":h";
    int option = getopt_long(argc, argv, letters, command->options, NULL);
    if (option == 'h') {
        usage_print(command);
        exit(EXIT_SUCCESS);
    }
    if (option == ':')
        usage_error(command, "%s needs a value", argv[optind - 1]);
    /* getopt stays on a word until it has read all its letters. */
    if (option == '?' && (optind == before || argv[optind - 1][0] != '-'))
        usage_error(command, "unknown option '%s'", argv[optind]);
    if (option == '?')
        usage_error(command, "unknown option '%s'", argv[optind - 1]);
    return option < 0 ? 0 : option;
}

void option_no_operands(const struct command *command, int argc, char **argv)
{
    if (optind < argc)
        usage_error(command, "unexpected argument '%s'", argv[optind]);
}

unsigned option_number(const struct command *command, const char *what, const char *text,
                       unsigned most)
{
    char *end;
    unsigned long long value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || value < 1 || value > most)
        usage_error(command, "%s must be a number from 1 to %u, not '%s'", what, most, text);
    return (unsigned)value;
}

unsigned option_milliseconds(const struct command *command, const char *what, const char *text)
{
    uint64_t ns = 0;
    if (parse_time(text, &ns) != NULL || ns < CLOCK_MS || ns > 3600 * CLOCK_SECOND)
        usage_error(command, "%s must be a time from 1ms to 60min, such as 2s, not '%s'", what,
                    text);
    return (unsigned)(ns / CLOCK_MS);
}
