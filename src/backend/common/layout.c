/* Writing a run's layout in the owner, and checking it in a holder. */
#include "backend/common/layout.h"

#include "backend/range.h"
#include "base/error.h"
#include "base/hash.h"

#include <string.h>

/* Far above any real address, and low enough that no sum of a few overflows. */
#define ADDRESS_LIMIT (UINT64_C(1) << 60)
/* What the longest descriptor has after its fixed part. */
enum {
    LAYOUT_ROOM = BACKEND_HANDLE_MAX - (sizeof(ipccache_desc_t) - IPCCACHE_DESC_MAX_SIZE)
};

uint64_t layout_digest(uint64_t digest, size_t index, uint64_t id, uint64_t size)
{
    const uint64_t words[] = {digest, id, size};
    return index == 0 ? id : hash64(words, sizeof(words), 0);
}

void layout_write(struct backend_share *share, const struct backend_memory *parts, size_t count,
                  size_t before, size_t after)
{
    struct layout layout = {(uintptr_t)parts->base, before, after, count, 0};
    if (share->handle_size + sizeof(layout) > LAYOUT_ROOM)
        return;
    for (size_t i = 0; i < count; i++)
        layout.digest = layout_digest(layout.digest, i, parts[i].id, parts[i].size);
    memcpy(share->handle + share->handle_size, &layout, sizeof(layout));
    share->extra_size = sizeof(layout);
}

ipccache_status_t layout_read(const struct backend_request *request, struct layout *layout)
{
    *layout = (struct layout){0};
    if (request->extra_size < sizeof(*layout))
        return IPCCACHE_SUCCESS;
    memcpy(layout, request->handle + request->handle_size, sizeof(*layout));
    if (layout->count == 0 || layout->count > BACKEND_MAX_CHUNKS ||
        layout->address > ADDRESS_LIMIT || request->size > ADDRESS_LIMIT)
        return error_set(IPCCACHE_ERR_INVALID, "the descriptor is damaged (layout of the chunks)");
    return IPCCACHE_SUCCESS;
}

ipccache_status_t layout_list(const struct backend_request *request, const struct layout *layout,
                              struct backend_chunk *list)
{
    *list = (struct backend_chunk){.size = request->size, .id = layout->digest};
    if (layout->count == 1)
        return IPCCACHE_SUCCESS;
    if (!request->inventory || request->handle_size)
        return error_set(IPCCACHE_ERR_INVALID, "the descriptor is damaged (number of chunks)");
    ipccache_status_t status = request->inventory->list(request->inventory, list, layout->count);
    if (status != IPCCACHE_SUCCESS)
        return status;
    uint64_t digest = 0;
    size_t left = request->size;
    size_t i = 0;
    for (; i < layout->count && list[i].size > 0 && list[i].size <= left; i++) {
        digest = layout_digest(digest, i, list[i].id, list[i].size);
        left -= list[i].size;
    }
    if (i < layout->count || left > 0 || digest != layout->digest)
        return error_set(IPCCACHE_ERR_INVALID,
                         "the owner lists other chunks than the descriptor's");
    return IPCCACHE_SUCCESS;
}
