/* Two copies of the library in one process: this program's static one, and the shared one. */
#include "scratch.h"
#include "unit.h"

#include <dlfcn.h>
#include <ipccache.h>
#include <string.h>

enum {
    SIZE = 8192,
    LONG_MS = 30000
};

#define CALLS(X)                                                                                   \
    X(ipc_handle_export)                                                                           \
    X(ipc_handle_acquire)                                                                          \
    X(ipc_handle_release)                                                                          \
    X(ipccache_host_alloc)                                                                         \
    X(ipccache_host_free)                                                                          \
    X(ipccache_revoke)                                                                             \
    X(ipccache_reclaim)                                                                            \
    X(ipccache_stats)                                                                              \
    X(ipccache_last_error)

// NOLINTBEGIN(bugprone-macro-parentheses): declarators
#define FIELD(name) __typeof__(name) *name;
#define LINKED(name) .name = name,
// NOLINTEND(bugprone-macro-parentheses)
struct library {
    CALLS(FIELD)
};
static struct library linked = {CALLS(LINKED)}, loaded;

/* Each test runs in both directions. */
struct roles {
    const struct library *owner, *other;
};

static int load(void **state)
{
    if (scratch_make(state))
        return -1;
    void *library = dlopen(LIBRARY_PATH, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(library);
#define LOAD(name) memcpy(&loaded.name, &(void *){dlsym(library, #name)}, sizeof(void *));
    CALLS(LOAD)
    assert_true(loaded.ipccache_revoke && loaded.ipccache_revoke != linked.ipccache_revoke);
    return 0;
}

/* The other copy is the holder too. */
static void *share_and_hold(const struct roles *roles, ipccache_desc_t *desc, ipccache_ref_t *ref)
{
    void *memory;
    assert_int_equal(roles->owner->ipccache_host_alloc(&memory, SIZE), IPCCACHE_SUCCESS);
    assert_int_equal(roles->owner->ipc_handle_export(desc, memory, SIZE), IPCCACHE_SUCCESS);
    assert_int_equal(roles->other->ipc_handle_acquire(ref, desc, 0), IPCCACHE_SUCCESS);
    return memory;
}

static void test_a_revoke_waits_for_the_holders_of_the_other_copys_export(void **state)
{
    const struct roles *roles = *state;
    const struct library *other = roles->other;
    ipccache_desc_t desc;
    ipccache_ref_t ref;
    ipccache_ref_t late;
    void *memory = share_and_hold(roles, &desc, &ref);
    assert_int_not_equal(other->ipccache_revoke(memory, 0, 0), IPCCACHE_SUCCESS);
    assert_non_null(strstr(other->ipccache_last_error(), "8192 bytes"));
    assert_int_equal(other->ipc_handle_acquire(&late, &desc, 0), IPCCACHE_ERR_STALE);
    assert_int_equal(other->ipc_handle_release(&ref), IPCCACHE_SUCCESS);
    assert_int_equal(other->ipccache_revoke(memory, 0, LONG_MS), IPCCACHE_SUCCESS);
    assert_int_equal(roles->owner->ipccache_host_free(memory), IPCCACHE_SUCCESS);
}

static void test_a_reclaim_waits_for_what_the_other_copy_has_freed(void **state)
{
    const struct roles *roles = *state;
    ipccache_desc_t desc;
    ipccache_ref_t ref;
    assert_int_equal(roles->owner->ipccache_host_free(share_and_hold(roles, &desc, &ref)),
                     IPCCACHE_SUCCESS);
    assert_int_not_equal(roles->other->ipccache_reclaim(0), IPCCACHE_SUCCESS);
    assert_int_equal(roles->other->ipc_handle_release(&ref), IPCCACHE_SUCCESS);
    assert_int_equal(roles->other->ipccache_reclaim(LONG_MS), IPCCACHE_SUCCESS);
}

static void test_a_free_ends_the_other_copys_export(void **state)
{
    const struct roles *roles = *state;
    void *memory;
    ipccache_desc_t desc;
    ipccache_stats_t stats;
    assert_int_equal(roles->other->ipccache_host_alloc(&memory, SIZE), IPCCACHE_SUCCESS);
    assert_int_equal(roles->owner->ipc_handle_export(&desc, memory, SIZE), IPCCACHE_SUCCESS);
    assert_int_equal(roles->other->ipccache_host_free(memory), IPCCACHE_SUCCESS);
    assert_int_equal(roles->owner->ipccache_stats(&stats, sizeof(stats)), IPCCACHE_SUCCESS);
    assert_int_equal(stats.exports, 0);
}

int main(void)
{
    static struct roles one_way = {&linked, &loaded};
    static struct roles other_way = {&loaded, &linked};
#define BOTH_WAYS(test)                                                                            \
    cmocka_unit_test_prestate(test, &one_way), cmocka_unit_test_prestate(test, &other_way)
    const struct CMUnitTest tests[] = {
        BOTH_WAYS(test_a_revoke_waits_for_the_holders_of_the_other_copys_export),
        BOTH_WAYS(test_a_reclaim_waits_for_what_the_other_copy_has_freed),
        BOTH_WAYS(test_a_free_ends_the_other_copys_export),
    };
    return cmocka_run_group_tests(tests, load, scratch_remove);
}
