/* Reading and sending this process's command line. */
#include "ipc/command_line.h"

#include "base/fd.h"
#include "base/process.h"
#include "ipc/wire.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static struct wire_command own;

void command_line_join(char *text, size_t size)
{
    while (size > 0 && text[size - 1] == '\0') /* a program that sets its title leaves many */
        size--;
    text[size] = '\0';
    while (size-- > 0)
        if (text[size] == '\0')
            text[size] = ' ';
}

void command_line_read(void)
{
    own.message =
        (struct wire_message){.header = wire_header(WIRE_COMMAND), .sender = process_id()};
    int fd = FD_NEW(open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC));
    ssize_t size = fd < 0 ? -1 : read(fd, own.text, sizeof(own.text));
    fd_close(fd);
    bool full = size == (ssize_t)sizeof(own.text);
    command_line_join(own.text, size > 0 ? (size_t)size - full : 0);
    if (full && strlen(own.text) >= sizeof(own.text) - 2) /* the cut may fall between arguments */
        memcpy(own.text + sizeof(own.text) - sizeof("..."), "...", sizeof("..."));
}

const char *command_line_own(void)
{
    return own.text;
}

void command_line_send(int fd)
{
    (void)packet_send(fd, &own, sizeof(own.message) + strlen(own.text), NULL);
}
