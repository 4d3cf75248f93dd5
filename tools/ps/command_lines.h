/* The living processes' command lines, as /proc has them now. */
#ifndef IPCCACHE_TOOLS_PS_COMMAND_LINES_H
#define IPCCACHE_TOOLS_PS_COMMAND_LINES_H

#include "tools/ps/accounts.h"

/* Replaces the command of each party whose own can be read. May be called once. */
void command_lines_refresh(struct accounts *accounts, unsigned timeout_ms);

#endif
