/* Says how it came by the library. configure's definitions arrive on the command line. */
#include <stdio.h>

#ifdef IPCCACHE_LIBRARY
#include <ipccache/dlopen.h>

int main(void)
{
    ipccache_api_t api;
    if (ipccache_dlopen(&api, IPCCACHE_LIBRARY, 0) != IPCCACHE_SUCCESS)
        return puts(api.error) < 0;
    return printf("loaded: %s\n", api.ipccache_status_string(api.ipccache_trim_owner(1, 0))) < 0;
}
#elif defined(HAVE_IPCCACHE)
#include <ipccache.h>

int main(void)
{
    return printf("linked: %s\n", ipccache_status_string(ipccache_trim_owner(1, 0))) < 0;
}
#else
int main(void)
{
    return puts("HAVE_IPCCACHE is not defined") < 0;
}
#endif
