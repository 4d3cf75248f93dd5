/* The ipccache command: picks the subcommand. */
#include "tools/commands.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const struct command *const commands[] = {&command_info, &command_ps,    &command_trim,
                                                 &command_run,  &command_bench, NULL};

static const struct command top = {
    .synopsis = "ipccache COMMAND [OPTION]...",
    .summary = "Look at, measure and apply libipccache, the cache of GPU IPC mappings",
    .help = "",
};

static const struct command *find_command(const char *name)
{
    for (const struct command *const *command = commands; *command; command++)
        if (strcmp((*command)->name, name) == 0)
            return *command;
    usage_error(&top, "unknown %s '%s'", name[0] == '-' ? "option" : "command", name);
}

static void print_help(void)
{
    usage_print(&top);
    for (const struct command *const *command = commands; *command; command++)
        printf("  %-6s %s\n", (*command)->name, (*command)->summary);
    printf("\n`ipccache COMMAND --help` describes a command. `ipccache --version` prints the "
           "version.\n");
}

static int command_dispatch(int argc, char **argv)
{
    if (argc < 2)
        usage_error(&top, "no command given");
    const char *name = argv[1];
    if (strcmp(name, "--version") == 0) {
        printf("ipccache %s\n", ipccache_version());
    } else if (strcmp(name, "help") == 0 && argc > 2) {
        usage_print(find_command(argv[2]));
    } else if (strcmp(name, "help") == 0 || strcmp(name, "--help") == 0 ||
               strcmp(name, "-h") == 0) {
        print_help();
    } else {
        const struct command *command = find_command(name);
        return command->run(command, argc - 1, argv + 1);
    }
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    int status = command_dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        die("cannot write the output: %s", strerror(errno));
    return status;
}
