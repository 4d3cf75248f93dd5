/* Writes JSON, in ASCII alone, so that it is safe on a terminal too. */
#include "tools/json.h"

#include "tools/text.h"

#include <inttypes.h>
#include <math.h>

static void json_quote(FILE *out, const char *text)
{
    fputc('"', out);
    while (*text) {
        uint32_t code = text_next(&text);
        if (code == '"' || code == '\\')
            fprintf(out, "\\%c", (int)code);
        else if (code >= ' ' && code <= '~')
            fputc((int)code, out);
        else if (code <= 0xffff)
            fprintf(out, "\\u%04x", code);
        else
            fprintf(out, "\\u%04x\\u%04x", 0xd7c0 + (code >> 10), 0xdc00 + (code & 0x3ff));
    }
    fputc('"', out);
}

static void begin_value(struct json *json, const char *key)
{
    if (json->depth > 0)
        fprintf(json->out, "%s\n%*s", json->after_value ? "," : "", 2 * json->depth, "");
    if (key) {
        json_quote(json->out, key);
        fputs(": ", json->out);
    }
    json->after_value = true;
}

void json_open(struct json *json, const char *key, char bracket)
{
    begin_value(json, key);
    fputc(bracket, json->out);
    json->depth++;
    json->after_value = false;
}

void json_close(struct json *json, char bracket)
{
    json->depth--;
    if (json->after_value)
        fprintf(json->out, "\n%*s", 2 * json->depth, "");
    fprintf(json->out, "%c%s", bracket, json->depth == 0 ? "\n" : "");
    json->after_value = true;
}

void json_string(struct json *json, const char *key, const char *value)
{
    begin_value(json, key);
    if (value)
        json_quote(json->out, value);
    else
        fputs("null", json->out);
}

void json_integer(struct json *json, const char *key, uint64_t value)
{
    begin_value(json, key);
    fprintf(json->out, "%" PRIu64, value);
}

void json_number(struct json *json, const char *key, double value)
{
    begin_value(json, key);
    if (isfinite(value))
        fprintf(json->out, "%.6g", value);
    else
        fputs("null", json->out);
}

void json_bool(struct json *json, const char *key, bool value)
{
    begin_value(json, key);
    fputs(value ? "true" : "false", json->out);
}
