/* Text that may come from anywhere, made fit for a terminal or for JSON; and fatal errors. */
#include "tools/text.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

uint32_t text_next(const char **cursor)
{
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)(*cursor)++;
    if (bytes[0] < 0x80)
        return bytes[0];
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4)
        return TEXT_INVALID;
    unsigned more = 1U + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t code = bytes[0] & (0x3fU >> more);
    for (unsigned i = 1; i <= more; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return TEXT_INVALID;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    if (code < least[more] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return TEXT_INVALID;
    *cursor += more;
    return code;
}

static bool is_harmless(uint32_t code)
{
    bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
    bool layout = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return !control && !layout && code != TEXT_INVALID;
}

void text_print(FILE *out, const char *text)
{
    while (*text) {
        const char *start = text;
        if (is_harmless(text_next(&text)))
            fwrite(start, 1, (size_t)(text - start), out);
        else
            fputc('?', out);
    }
}

size_t text_width(const char *text)
{
    size_t width = 0;
    for (; *text; width++)
        text_next(&text);
    return width;
}

void text_cut(char *text, size_t columns)
{
    enum {
        FIRST_WIDE = 0x1100, /* from here on, a character may take two columns */
        DOTS = 3
    };
    size_t kept = 0;
    size_t width = 0;
    for (const char *at = text; *at && width <= columns;) {
        uint32_t code = text_next(&at);
        width += code >= FIRST_WIDE && is_harmless(code) ? 2 : 1;
        if (width <= columns - DOTS)
            kept = (size_t)(at - text);
    }
    if (width > columns) /* what is cut off is wider than the dots, and so has as many bytes */
        memcpy(text + kept, "...", DOTS + 1);
}

static struct text text_scaled(double value, double step, const char *const *units)
{
    for (; value >= step && units[1]; units++)
        value /= step;
    int decimals = (value < 100) + (value < 10);
    if (value == (double)(int64_t)value)
        decimals = 0;
    struct text text;
    snprintf(text.chars, sizeof(text.chars), "%.*f %s", decimals, value, *units);
    return text;
}

struct text text_bytes(double bytes)
{
    return text_scaled(bytes, 1024, (const char *[]){"B", "KiB", "MiB", "GiB", "TiB", NULL});
}

struct text text_time(double ns)
{
    return text_scaled(ns, 1000, (const char *[]){"ns", "us", "ms", "s", NULL});
}

void complain(const char *format, ...)
{
    char message[2 * PATH_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    flockfile(stderr);
    text_print(stderr, program_invocation_short_name);
    fputs(": ", stderr);
    text_print(stderr, message);
    fputc('\n', stderr);
    funlockfile(stderr);
}

void die_now(void)
{
    exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        die("out of memory");
    return memory;
}
