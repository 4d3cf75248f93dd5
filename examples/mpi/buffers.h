/* The program's buffers of 32-bit words: on the GPU if there is one, else in host memory. */
#ifndef BUFFERS_H
#define BUFFERS_H

#include <stddef.h>
#include <stdint.h>

/* Starts the first GPU that this process sees. Gives "CUDA", "HIP" or "host". */
const char *buffers_start(void);

uint32_t *buffer_alloc(size_t words);
void buffer_free(uint32_t *buffer);

/* Contents that differ with the seed and from word to word. A wrong word ends the job. */
void buffer_fill(uint32_t *buffer, size_t words, int seed);
void buffer_check(const uint32_t *buffer, size_t words, int seed);

#endif
