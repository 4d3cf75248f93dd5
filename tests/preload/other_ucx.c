/* A release of UCX that the preload library does not know, whose map and unmap take other
 * arguments. When it is loaded it calls both, as its transport would, and prints what arrives. */
#include <stdio.h>

const char *ucp_get_version_string(void);
void uct_rkey_unpack(void);
int uct_cuda_ipc_map_memhandle(long a, long b, long c, long d, long e, long f, long g);
void uct_cuda_ipc_unmap_memhandle(long a, long b, long c, long d, long e, long f, long g);

const char *ucp_get_version_string(void)
{
    return "1.99.0";
}

void uct_rkey_unpack(void)
{
}

int uct_cuda_ipc_map_memhandle(long a, long b, long c, long d, long e, long f, long g)
{
    printf("map %ld %ld %ld %ld %ld %ld %ld\n", a, b, c, d, e, f, g);
    return -7;
}

void uct_cuda_ipc_unmap_memhandle(long a, long b, long c, long d, long e, long f, long g)
{
    printf("unmap %ld %ld %ld %ld %ld %ld %ld\n", a, b, c, d, e, f, g);
}

__attribute__((constructor)) static void send_a_message(void)
{
    /* Through pointers, so that no compiler calls this file's definitions directly. */
    __typeof__(uct_cuda_ipc_map_memhandle) *volatile map = uct_cuda_ipc_map_memhandle;
    __typeof__(uct_cuda_ipc_unmap_memhandle) *volatile unmap = uct_cuda_ipc_unmap_memhandle;
    printf("it gave %d\n", map(1, 2, 3, 5, 5, 6, 7));
    unmap(7, 6, 5, 4, 3, 2, 1);
    fflush(stdout);
}
