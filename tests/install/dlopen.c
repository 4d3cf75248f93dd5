/* dlopen LIBRARY COPY OLD  Tests <ipccache/dlopen.h> in a program that is not linked with the
 * library. COPY is a copy of it in another folder, and OLD has only the functions of release 1.0.
 */
#include <ipccache/dlopen.h>

#include <pthread.h>
#include <stdlib.h>

#define expect(condition)                                                                          \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "line %d: %s is false\n", __LINE__, #condition), exit(1)))

enum {
    THREADS = 8
};

/* In dlopen_other.cpp. */
ipccache_status_t free_in_other_unit(const char *path, void *ptr);

static void expect_refusal(const char *path, unsigned minor, ipccache_status_t status,
                           const char *cause)
{
    ipccache_api_t api;
    memset(&api, 'x', sizeof(api));
    expect(ipccache_dlopen(&api, path, minor) == status);
    puts(api.error);
    expect(strstr(api.error, path) && strstr(api.error, cause));
#define X(since, name) expect(!api.name);
    IPCCACHE_FUNCTIONS(X)
#undef X
    expect(!dlopen(IPCCACHE_SONAME, RTLD_NOW | RTLD_NOLOAD));
}

static void an_old_library_serves_a_program_that_asks_no_more(const char *old)
{
    ipccache_api_t api;
    expect(ipccache_dlopen(&api, old, 0) == IPCCACHE_SUCCESS);
    expect(!*api.error && !dlerror());
#define X(since, name) expect((api.name == NULL) == ((since) > 0));
    IPCCACHE_FUNCTIONS(X)
#undef X
    void *library = dlopen(old, RTLD_NOW);
    expect(dlclose(library) == 0 && dlclose(library) == 0);
}

static void *allocate(void *path)
{
    ipccache_api_t api;
    void *ptr = NULL;
    expect(ipccache_dlopen(&api, path, 1) == IPCCACHE_SUCCESS);
    expect(api.ipccache_host_alloc(&ptr, 1) == IPCCACHE_SUCCESS);
    return ptr;
}

/* Only the copy that made an allocation can free it. */
static void threads_and_units_share_one_cache(char *library, const char *copy)
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        expect(pthread_create(&threads[i], NULL, allocate, library) == 0);
    for (int i = 0; i < THREADS; i++) {
        void *ptr = NULL;
        expect(pthread_join(threads[i], &ptr) == 0);
        expect(free_in_other_unit(i % 2 ? copy : NULL, ptr) == IPCCACHE_SUCCESS);
    }
}

static void each_member_is_the_function_of_its_name(const char *path)
{
    ipccache_api_t api;
    void *library = dlopen(path, RTLD_NOW);
    expect(ipccache_dlopen(&api, NULL, 1) == IPCCACHE_SUCCESS);
#define X(since, name) expect((uintptr_t)api.name == (uintptr_t)dlsym(library, #name));
    IPCCACHE_FUNCTIONS(X)
#undef X
}

int main(int argc, char **argv)
{
    if (argc == 1) { /* succeeds if the dynamic loader finds the library by itself */
        ipccache_api_t api;
        return ipccache_dlopen(&api, "/nowhere/" IPCCACHE_SONAME, 0) != IPCCACHE_SUCCESS ||
               *api.error;
    }
    expect(argc == 4);
    expect(ipccache_dlopen(NULL, argv[1], 0) == IPCCACHE_ERR_INVALID);
    expect_refusal("/nowhere/" IPCCACHE_SONAME, 0, IPCCACHE_ERR_NO_BACKEND, "cannot load");
    expect_refusal("libc.so.6", 0, IPCCACHE_ERR_VERSION, "is not libipccache");
    expect_refusal(argv[3], 1, IPCCACHE_ERR_VERSION, "1.0.0, which lacks ipc");
    an_old_library_serves_a_program_that_asks_no_more(argv[3]);
    threads_and_units_share_one_cache(argv[1], argv[2]);
    each_member_is_the_function_of_its_name(argv[1]);
    return 0;
}
