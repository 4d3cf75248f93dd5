/* This process's command line. It tells its holders, so that they can name it after its death. */
#ifndef IPCCACHE_IPC_COMMAND_LINE_H
#define IPCCACHE_IPC_COMMAND_LINE_H

#include <stddef.h>

/* Before the service thread starts, since a read from /proc can block. */
void command_line_read(void);
/* Empty if it could not be read. */
const char *command_line_own(void);
/* Sends WIRE_COMMAND if the socket has room. */
void command_line_send(int fd);

/* Turns what /proc/PID/cmdline holds into a string, with spaces between the arguments. `text` has
 * room for one more byte. */
void command_line_join(char *text, size_t size);

#endif
