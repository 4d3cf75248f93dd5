/* `ipccache ps`: what each process exports, and whose memory it maps. */
#include "tools/commands.h"
#include "tools/ps/command_lines.h"
#include "tools/ps/output.h"

#include <stdlib.h>

enum {
    DEFAULT_TIMEOUT_MS = 1000
};

static int ps_main(const struct command *command, int argc, char **argv)
{
    bool json = false;
    bool everything = false;
    unsigned timeout_ms = DEFAULT_TIMEOUT_MS;
    for (int option; (option = option_next(command, argc, argv));) {
        if (option == 't')
            timeout_ms = option_milliseconds(command, "--timeout", optarg);
        else if (option == 'a')
            everything = true;
        else
            json = true;
    }
    option_no_operands(command, argc, argv);
    struct processes all = processes_ask(timeout_ms, 0, WIRE_LISTING);
    struct accounts accounts = accounts_make(&all);
    command_lines_refresh(&accounts, timeout_ms);
    if (json)
        ps_print_json(&all, &accounts);
    else
        ps_print_tables(&all, &accounts, everything);
    accounts_free(&accounts);
    processes_free(&all);
    return EXIT_SUCCESS;
}

const struct command command_ps = {
    .name = "ps",
    .synopsis = "ipccache ps [--all] [--json] [--timeout TIME]",
    .summary = "Show what your processes export, and whose memory they map",
    .help = "It asks the processes that share your IPCCACHE_DIR. One that is stopped shows as\n"
            "silent; one with IPCCACHE_TRACK=n does not show. One that is pinning has memory that\n"
            "its close could not give back; the cause is printed below the tables.\n\n"
            "  MEMORY  a GPU, by its UUID as in `nvidia-smi -L` or rocminfo; or host\n"
            "  SHARED  all that is exported or mapped there, with each byte counted once\n"
            "  STUCK   freed, revoked or of a dead owner, but still mapped by a holder\n"
            "  MAPPED  other processes' memory that this one keeps alive\n"
            "  IDLE    the part of that which `ipccache trim PID` would unmap\n"
            "  HELPER  about what a context takes that the cache has made to close mappings\n\n"
            "  --all           also show the counters, and host memory beside a GPU's\n"
            "  --json          print JSON\n"
            "  --timeout TIME  how long to wait for answers (default: 1s)\n",
    .options = (const struct option[]){{"all", no_argument, NULL, 'a'},
                                       {"json", no_argument, NULL, 'j'},
                                       {"timeout", required_argument, NULL, 't'},
                                       OPTIONS_END},
    .run = ps_main,
};
