/* Numbers are read by hand, because strtod follows the program's locale and rounds large values. */
#include "base/parse.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define KIB UINT64_C(1024)
#define SECOND UINT64_C(1000000000)

__extension__ typedef unsigned __int128 wide_t;

/* The largest unit comes first, and each value's first word is the one printed. */
// clang-format off
static const struct parse_word byte_units[] = {
    {"P", KIB << 40}, {"PB", KIB << 40}, {"PiB", KIB << 40}, {"Pi", KIB << 40},
    {"T", KIB << 30}, {"TB", KIB << 30}, {"TiB", KIB << 30}, {"Ti", KIB << 30},
    {"G", KIB << 20}, {"GB", KIB << 20}, {"GiB", KIB << 20}, {"Gi", KIB << 20},
    {"M", KIB << 10}, {"MB", KIB << 10}, {"MiB", KIB << 10}, {"Mi", KIB << 10},
    {"K", KIB}, {"KB", KIB}, {"KiB", KIB}, {"Ki", KIB},
    {"", 1}, {"B", 1}, {"byte", 1}, {"bytes", 1}, {NULL, 0}};
static const struct parse_word time_units[] = {
    {"h", 3600 * SECOND}, {"hr", 3600 * SECOND}, {"hour", 3600 * SECOND}, {"hours", 3600 * SECOND},
    {"min", 60 * SECOND}, {"m", 60 * SECOND}, {"mins", 60 * SECOND}, {"minute", 60 * SECOND},
    {"minutes", 60 * SECOND},
    {"s", SECOND}, {"sec", SECOND}, {"secs", SECOND}, {"second", SECOND}, {"seconds", SECOND},
    {"ms", 1000000}, {"msec", 1000000}, {"millisecond", 1000000}, {"milliseconds", 1000000},
    {"us", 1000}, {"usec", 1000}, {"\u00b5s", 1000}, {"\u03bcs", 1000},
    {"ns", 1}, {"nsec", 1}, {NULL, 0}};
static const struct parse_word share_units[] = {{"%", 100}, {"percent", 100}, {NULL, 0}};
static const struct parse_word share_words[] = {
    {"all", PARSE_INF}, {"none", 0}, {"never", 0}, {"off", 0}, {"no", 0}, {"n", 0}, {NULL, 0}};
static const struct parse_word no_units[] = {{"", 1}, {NULL, 0}};
static const struct parse_word infinities[] = {
    {"inf", PARSE_INF}, {"infinite", PARSE_INF}, {"infinity", PARSE_INF},
    {"unlimited", PARSE_INF}, {"never", PARSE_INF}, {NULL, 0}};

/* With the no-break spaces, byte order mark and curly quotes that come with pasted text. */
static const char *const spaces[] = {" ", "\t", "\r", "\n", "\u00a0", "\u202f", "\ufeff", NULL};
static const char *const quotes[] = {"\"", "'", "\u2018", "\u2019", "\u201c", "\u201d", NULL};
// clang-format on

/* The length of the mark that starts the text, or with at_end ends it; else 0. */
static size_t mark_length(const char *const *marks, const char *text, size_t length, bool at_end)
{
    for (; *marks; marks++) {
        size_t mark = strlen(*marks);
        if (mark <= length && memcmp(text + (at_end ? length - mark : 0), *marks, mark) == 0)
            return mark;
    }
    return 0;
}

static size_t padding_length(const char *text, size_t length, bool at_end)
{
    return mark_length(spaces, text, length, at_end) + mark_length(quotes, text, length, at_end);
}

bool parse_trim(const char *text, char *trimmed, size_t size)
{
    size_t length = strlen(text);
    for (size_t cut; (cut = padding_length(text, length, false)) != 0; length -= cut)
        text += cut;
    for (size_t cut; (cut = padding_length(text, length, true)) != 0;)
        length -= cut;
    if (length >= size)
        return false;
    memcpy(trimmed, text, length);
    trimmed[length] = '\0';
    return true;
}

/* Not tolower(), which in a Turkish locale keeps INF from being inf. */
static int lower(char letter)
{
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

const char *parse_choice(const char *text, const struct parse_word *words, uint64_t *value)
{
    for (; words->word; words++) {
        size_t at = 0;
        while (text[at] && lower(text[at]) == lower(words->word[at]))
            at++;
        if (!text[at] && !words->word[at]) {
            *value = words->value;
            return NULL;
        }
    }
    return "not one of the accepted words";
}

/* A decimal number as digits / scale. */
struct number {
    wide_t digits, scale;
    bool has_point;
    const char *rest;
};

static const char *read_number(const char *text, struct number *number)
{
    if (*text == '-')
        return "negative";
    *number = (struct number){.scale = 1};
    bool any = false;
    for (text += *text == '+';; text++) {
        if (*text == '.' && !number->has_point) {
            number->has_point = true;
            continue;
        }
        if (*text < '0' || *text > '9')
            break;
        any = true;
        number->digits = number->digits * 10 + (unsigned)(*text - '0');
        number->scale *= number->has_point ? 10 : 1;
        if (number->digits > PARSE_INF || number->scale >= PARSE_INF)
            return "too many digits";
    }
    if (*text == ',')
        return "ambiguous: a comma may mark decimals or thousands";
    for (size_t cut; (cut = mark_length(spaces, text, strlen(text), false)) != 0;)
        text += cut;
    number->rest = text;
    return any ? NULL : "not a number";
}

static const char *parse_scaled(const char *text, const struct parse_word *units, uint64_t *value)
{
    if (!parse_choice(text, infinities, value))
        return NULL;
    struct number number;
    const char *wrong = read_number(text, &number);
    if (wrong)
        return wrong;
    uint64_t unit = 1;
    /* Zero is zero in any unit, and ULONG_MAX is how many programs spell "no limit". */
    if (!*number.rest && (number.digits == 0 || (number.digits == PARSE_INF && number.scale == 1)))
        number.has_point = false;
    else if (parse_choice(number.rest, units, &unit))
        return *number.rest ? "unknown unit" : "ambiguous: it has no unit";
    /* Scripts print 4096 as 4096.0; but in 4.000 the point may mark thousands. */
    bool whole = number.digits % number.scale == 0 && number.scale != 1000;
    if (number.has_point && unit == 1 && !whole)
        return "ambiguous: a fraction needs a larger unit";
    wide_t product = (number.digits * unit + number.scale / 2) / number.scale;
    if (product > PARSE_INF)
        return "too large";
    *value = (uint64_t)product;
    return NULL;
}

const char *parse_count(const char *text, uint64_t *value)
{
    return parse_scaled(text, no_units, value) ? "not a whole number" : NULL;
}

const char *parse_bytes(const char *text, uint64_t *value)
{
    return parse_scaled(text, byte_units, value);
}

const char *parse_time(const char *text, uint64_t *nanoseconds)
{
    return parse_scaled(text, time_units, nanoseconds);
}

const char *parse_share(const char *text, uint64_t *value)
{
    if (!parse_choice(text, share_words, value))
        return NULL;
    uint64_t share;
    const char *wrong = parse_scaled(text, share_units, &share);
    if (wrong)
        return wrong;
    if (share > PARSE_WHOLE && share != PARSE_INF)
        return "more than 100%";
    *value = share;
    return NULL;
}

static void print_scaled(uint64_t value, const struct parse_word *units, char *text, size_t size)
{
    if (value == PARSE_INF || value == 0) {
        (void)snprintf(text, size, "%s", value ? "inf" : "0");
        return;
    }
    while (value % units->value != 0)
        units++;
    (void)snprintf(text, size, "%" PRIu64 "%s", value / units->value, units->word);
}

void parse_print_count(uint64_t value, char *text, size_t size)
{
    print_scaled(value, no_units, text, size);
}

void parse_print_bytes(uint64_t value, char *text, size_t size)
{
    print_scaled(value, byte_units, text, size);
}

void parse_print_time(uint64_t nanoseconds, char *text, size_t size)
{
    print_scaled(nanoseconds, time_units, text, size);
}

void parse_print_share(uint64_t value, char *text, size_t size)
{
    if (value == PARSE_INF)
        (void)snprintf(text, size, "all");
    else if (value % 100 == 0)
        (void)snprintf(text, size, "%" PRIu64 "%%", value / 100);
    else
        (void)snprintf(text, size, "%" PRIu64 ".%02" PRIu64 "%%", value / 100, value % 100);
}

unsigned parse_distance(const char *a, const char *b)
{
    enum {
        LONGEST = 32
    };
    unsigned length = (unsigned)strnlen(b, LONGEST);
    unsigned row[LONGEST + 1] = {0};
    for (unsigned j = 0; j <= length; j++)
        row[j] = j;
    for (unsigned i = 0; i < LONGEST && a[i]; i++) {
        unsigned diagonal = row[0]++;
        for (unsigned j = 1; j <= length; j++) {
            unsigned changed = diagonal + (lower(a[i]) != lower(b[j - 1]));
            unsigned shifted = (row[j] < row[j - 1] ? row[j] : row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = changed < shifted ? changed : shifted;
        }
    }
    return row[length];
}
