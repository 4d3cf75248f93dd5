/* Writes one JSON object. `key` is NULL for the outermost value and inside an array. */
#ifndef IPCCACHE_TOOLS_JSON_H
#define IPCCACHE_TOOLS_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct json {
    FILE *out; /* the rest starts as 0 */
    int depth;
    bool after_value;
};

/* bracket is '{' or '[' for opening, '}' or ']' for closing. */
void json_open(struct json *json, const char *key, char bracket);
void json_close(struct json *json, char bracket);
/* Any bytes; NULL is null. */
void json_string(struct json *json, const char *key, const char *value);
void json_integer(struct json *json, const char *key, uint64_t value);
/* What is not finite is null. */
void json_number(struct json *json, const char *key, double value);
void json_bool(struct json *json, const char *key, bool value);

#endif
