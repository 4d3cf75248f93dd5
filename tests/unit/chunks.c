/* A holder of VMM chunks, over a driver that only counts, given an owner that does not add up. */
#include "backend/common/chunks.h"
#include "backend/range.h"
#include "base/error.h"
#include "unit.h"

#include <string.h>

enum {
    CHUNKS = 3,
    CHUNK = 2 << 20
};

static struct {
    int reservations, chunks;
    size_t reserved; /* by the latest call */
} driver_has;

static ipccache_status_t fake_reserve(const struct backend_request *request, size_t size,
                                      char **base, enum backend_refusal *refusal)
{
    (void)request;
    (void)refusal;
    *base = (char *)((uintptr_t)++driver_has.reservations << 40);
    driver_has.reserved = size;
    return IPCCACHE_SUCCESS;
}

static void fake_unreserve(const struct window *window)
{
    (void)window;
    driver_has.reservations--;
}

static ipccache_status_t fake_map(const struct backend_request *request, struct chunk *chunk,
                                  const struct backend_part *part, enum backend_refusal *refusal)
{
    (void)request;
    (void)part;
    (void)refusal;
    chunk->mapped = true;
    driver_has.chunks++;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t fake_finish(const struct backend_request *request, char *base, size_t size,
                                     enum backend_refusal *refusal)
{
    (void)request;
    (void)base;
    (void)size;
    (void)refusal;
    return IPCCACHE_SUCCESS;
}

static enum backend_closure fake_unmap(struct window *window, struct chunk **chunks, size_t count,
                                       enum chunks_unmapping how)
{
    (void)window;
    (void)how;
    for (size_t i = 0; i < count; i++, driver_has.chunks--)
        chunks[i]->mapped = false;
    return BACKEND_CLOSED;
}

static const struct chunks_driver driver = {.reserve = fake_reserve,
                                            .unreserve = fake_unreserve,
                                            .map = fake_map,
                                            .finish = fake_finish,
                                            .unmap = fake_unmap};

/* All that comes from an owner. */
struct owner {
    struct backend_source source;
    struct backend_inventory inventory;
    uint64_t id;
    struct layout layout;
    struct backend_chunk list[CHUNKS];
    uint64_t part_sizes[CHUNKS];
    size_t parts_sent;
};

static ipccache_status_t owner_next(struct backend_source *source, struct backend_part *part)
{
    struct owner *owner = CONTAINER_OF(source, struct owner, source);
    assert_in_range(owner->parts_sent, 0, CHUNKS - 1);
    *part = (struct backend_part){.size = owner->part_sizes[owner->parts_sent++], .fd = -1};
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t owner_list(struct backend_inventory *inventory,
                                    struct backend_chunk *chunks, size_t count)
{
    assert_in_range(count, 1, CHUNKS);
    memcpy(chunks, CONTAINER_OF(inventory, struct owner, inventory)->list, count * sizeof(*chunks));
    return IPCCACHE_SUCCESS;
}

static void owner_sign(struct owner *owner)
{
    for (size_t i = 0; i < CHUNKS; i++)
        owner->layout.digest =
            layout_digest(owner->layout.digest, i, owner->list[i].id, owner->list[i].size);
}

static struct owner honest(void)
{
    struct owner owner = {
        {owner_next}, {owner_list}, 1, .layout = {.address = UINT64_C(1) << 46, .count = CHUNKS}};
    for (size_t i = 0; i < CHUNKS; i++) {
        owner.list[i] = (struct backend_chunk){.size = CHUNK, .id = 10 + i};
        owner.part_sizes[i] = CHUNK;
    }
    owner_sign(&owner);
    return owner;
}

static ipccache_status_t open_from(struct owner owner, struct backend_mapping *mapping)
{
    struct backend_request request = {.ctx = &(struct backend_context){0},
                                      .handle = (const unsigned char *)&owner.layout,
                                      .extra_size = sizeof(owner.layout),
                                      .size = (size_t)CHUNKS * CHUNK,
                                      .owner = owner.id,
                                      .inventory = &owner.inventory};
    *mapping = (struct backend_mapping){0};
    return chunks_open(&driver, &request, &owner.source, mapping,
                       &(enum backend_refusal){BACKEND_REFUSED_FINAL});
}

static void expect_refusal(struct owner owner, const char *cause)
{
    struct backend_mapping mapping;
    assert_int_equal(open_from(owner, &mapping), IPCCACHE_ERR_INVALID);
    assert_non_null(strstr(error_last()->text, cause));
    assert_false(mapping.left_over);
    assert_int_equal(driver_has.chunks, 0);
    assert_int_equal(driver_has.reservations, 0);
}

static void test_an_impossible_layout_is_refused(void **state)
{
    (void)state;
    struct owner owner = honest();
    owner.layout.count = 0;
    expect_refusal(owner, "damaged");
    owner.layout.count = BACKEND_MAX_CHUNKS + 1;
    expect_refusal(owner, "damaged");
    owner = honest();
    owner.layout.address = UINT64_MAX - CHUNK;
    expect_refusal(owner, "damaged");
}

static void test_a_list_that_differs_from_the_descriptor_is_refused(void **state)
{
    (void)state;
    struct owner owner = honest();
    owner.list[1].id++;
    expect_refusal(owner, "other chunks");
    const uint64_t sizes[] = {0, CHUNK - 1, CHUNK + 1, UINT64_MAX};
    for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
        owner.list[1].size = sizes[i];
        owner_sign(&owner);
        expect_refusal(owner, "other chunks");
    }
}

static void test_a_part_that_differs_from_the_list_is_refused(void **state)
{
    (void)state;
    struct owner owner = honest();
    owner.part_sizes[2]++;
    expect_refusal(owner, "do not add up");
}

static void test_equal_layouts_of_two_owners_share_nothing(void **state)
{
    (void)state;
    struct owner other = honest();
    other.id++;
    struct backend_mapping mappings[3];
    assert_int_equal(open_from(honest(), &mappings[0]), IPCCACHE_SUCCESS);
    assert_int_equal(open_from(honest(), &mappings[1]), IPCCACHE_SUCCESS);
    assert_int_equal(driver_has.chunks, CHUNKS);
    assert_int_equal(open_from(other, &mappings[2]), IPCCACHE_SUCCESS);
    assert_int_equal(driver_has.chunks, 2 * CHUNKS);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(chunks_close(&driver, &mappings[i]), BACKEND_CLOSED);
    assert_int_equal(driver_has.reservations, 0);
}

static void test_owners_cannot_take_all_of_a_holders_addresses(void **state)
{
    (void)state;
    enum {
        OWNERS = 100
    };
    static struct backend_mapping mappings[OWNERS];
    struct owner owner = honest();
    owner.layout.before = owner.layout.after = UINT64_MAX;
    uint64_t reserved = 0;
    for (size_t i = 0; i < OWNERS; i++, owner.id++) {
        assert_int_equal(open_from(owner, &mappings[i]), IPCCACHE_SUCCESS);
        assert_in_range(driver_has.reserved, CHUNKS * CHUNK, UINT64_C(513) << 30);
        reserved += driver_has.reserved;
    }
    assert_in_range(reserved, UINT64_C(8) << 40, UINT64_C(9) << 40);
    for (size_t i = 0; i < OWNERS; i++)
        assert_int_equal(chunks_close(&driver, &mappings[i]), BACKEND_CLOSED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_an_impossible_layout_is_refused),
        cmocka_unit_test(test_a_list_that_differs_from_the_descriptor_is_refused),
        cmocka_unit_test(test_a_part_that_differs_from_the_list_is_refused),
        cmocka_unit_test(test_equal_layouts_of_two_owners_share_nothing),
        cmocka_unit_test(test_owners_cannot_take_all_of_a_holders_addresses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
