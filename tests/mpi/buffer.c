/* The steps that the scenarios share. */
#include "job.h"

#include <string.h>

enum {
    PERIOD = 251 /* a prime, so data that is shifted by a power of two does not match */
};

cu_ptr buffer_create(size_t size)
{
    cu_ptr buffer = NULL;
    MUST(cuMemAlloc_v2(&buffer, size));
    return buffer;
}

static unsigned char *host_create(size_t size)
{
    unsigned char *host = malloc(size);
    if (!host)
        abort();
    return host;
}

static unsigned char *pattern_create(size_t size, unsigned seed)
{
    unsigned char *host = host_create(size);
    for (size_t i = 0; i < size && i < PERIOD; i++)
        host[i] = (unsigned char)(i + seed);
    for (size_t made = PERIOD; made < size; made *= 2)
        memcpy(host + made, host, size - made < made ? size - made : made);
    return host;
}

void buffer_fill(cu_ptr buffer, size_t size, unsigned seed)
{
    unsigned char *host = pattern_create(size, seed);
    MUST(cuMemcpyHtoD_v2(buffer, host, size));
    /* The copy may still be on its way from the driver's staging buffer. */
    MUST(cuStreamSynchronize(NULL));
    free(host);
}

int buffer_count_wrong(cu_ptr buffer, size_t size, unsigned seed)
{
    unsigned char *host = host_create(size);
    MUST(cuMemcpyDtoH_v2(host, buffer, size));
    unsigned char *wanted = pattern_create(size, seed);
    int wrong = 0;
    if (memcmp(host, wanted, size) != 0)
        for (size_t i = 0; i < size; i++)
            wrong += host[i] != wanted[i];
    free(wanted);
    free(host);
    return wrong;
}

void buffer_transfer(cu_ptr buffer, size_t size)
{
    if (job.sends)
        MUST(MPI_Send(buffer, (int)size, MPI_BYTE, RECEIVER, 0, MPI_COMM_WORLD));
    else
        MUST(MPI_Recv(buffer, (int)size, MPI_BYTE, SENDER, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

int buffer_transfer_checked(cu_ptr buffer, size_t size, unsigned seed)
{
    buffer_fill(buffer, size, job.sends ? seed : seed + 1);
    buffer_transfer(buffer, size);
    return sum_of_ranks(job.sends ? 0 : buffer_count_wrong(buffer, size, seed));
}

int sum_of_ranks(int value)
{
    int sum = 0;
    MUST(MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD));
    return sum;
}

void barrier(void)
{
    MUST(MPI_Barrier(MPI_COMM_WORLD));
}

double now_ms(void)
{
    return MPI_Wtime() * 1e3;
}
