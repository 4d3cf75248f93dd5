/* The subcommands of `ipccache`. */
#ifndef IPCCACHE_TOOLS_COMMANDS_H
#define IPCCACHE_TOOLS_COMMANDS_H

#include "tools/options.h"

extern const struct command command_info, command_ps, command_trim, command_run, command_bench;

#endif
