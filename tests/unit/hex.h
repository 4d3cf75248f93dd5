/* Golden bytes, written in hex with a space wherever that helps. */
#ifndef HEX_H
#define HEX_H

#include "unit.h"

#include <stdlib.h>

static inline size_t from_hex(const char *hex, void *bytes)
{
    size_t size = 0;
    for (; *hex; hex += 2) {
        hex += *hex == ' ';
        const char digits[] = {hex[0], hex[1], '\0'};
        ((unsigned char *)bytes)[size++] = (unsigned char)strtoul(digits, NULL, 16);
    }
    return size;
}

static inline void expect_bytes(const void *bytes, size_t size, const char *hex)
{
    unsigned char expected[1024];
    assert_int_equal(from_hex(hex, expected), size);
    assert_memory_equal(bytes, expected, size);
}

#endif
