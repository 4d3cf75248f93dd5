/* Values as people type them. Each parser gives NULL, or what is wrong with the text. */
#ifndef IPCCACHE_BASE_PARSE_H
#define IPCCACHE_BASE_PARSE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PARSE_INF UINT64_MAX
#define PARSE_WHOLE UINT64_C(10000)

/* A word that stands for a value. A list of them ends with a NULL word, and gives first the word
 * to print for each value. */
struct parse_word {
    const char *word;
    uint64_t value;
};

/* Copies the text without the spaces, line ends and quotes around it. False if it does not fit. */
bool parse_trim(const char *text, char *trimmed, size_t size);

/* These take trimmed text, in any letter case. */
const char *parse_choice(const char *text, const struct parse_word *words, uint64_t *value);
const char *parse_count(const char *text, uint64_t *value);
const char *parse_bytes(const char *text, uint64_t *value);
const char *parse_time(const char *text, uint64_t *nanoseconds);
/* A percentage, as so many PARSE_WHOLE-ths; "all" gives PARSE_INF. */
const char *parse_share(const char *text, uint64_t *value);

/* Text that parses to the same value. */
void parse_print_count(uint64_t value, char *text, size_t size);
void parse_print_bytes(uint64_t value, char *text, size_t size);
void parse_print_time(uint64_t nanoseconds, char *text, size_t size);
void parse_print_share(uint64_t value, char *text, size_t size);

/* The fewest changes of one letter that turn a into b, ignoring case. Long words are cut. */
unsigned parse_distance(const char *a, const char *b);

#endif
