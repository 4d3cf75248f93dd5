/* The owner's part of a listing. */
#include "export/internal.h"

#include "base/process.h"

static struct listing_piece list_piece_of(const struct export *export)
{
    return (struct listing_piece){.role = PIECE_EXPORTED,
                                  .backend = (uint8_t) export->memory.backend->id,
                                  .owner = process_id()};
}

static void list_allocations(struct listing *listing, const struct export *export)
{
    const struct backend_range *memory = &export->memory;
    for (size_t i = 0; i < memory->count; i++) {
        struct listing_piece piece = list_piece_of(export);
        piece.flags = (uint16_t)((memory->kind->chunked ? PIECE_CHUNK : 0) |
                                 (export->state != EXPORT_LIVE ? PIECE_ENDED : 0) |
                                 (export->attachments ? PIECE_HELD : 0));
        piece.id = memory->parts[i].id;
        piece.bytes = memory->parts[i].size;
        if (memory->parts[i].device == memory->parts->device) /* we have no other's UUID */
            memcpy(piece.uuid, export->descriptor.uuid, sizeof(piece.uuid));
        listing_add_piece(listing, piece);
    }
}

/* These overlap in any way, so each lists only what lies past the earlier ones. */
static void list_copied_ranges(struct listing *listing)
{
    uintptr_t listed = 0;
    EXPORT_FOREACH (export, TREE_COPIED, NULL, SIZE_MAX) {
        if (export->node.end <= listed)
            continue;
        struct listing_piece piece = list_piece_of(export);
        piece.flags = PIECE_CHUNK;
        piece.id = export->node.start > listed ? export->node.start : listed;
        listed = export->node.end;
        piece.bytes = listed - piece.id;
        listing_add_piece(listing, piece);
    }
}

void export_list(struct listing *listing)
{
    exports_lock();
    (void)holders_read_rings();
    EXPORT_FOREACH (export, TREE_MAPPED, NULL, SIZE_MAX)
        if (!listing->failed)
            list_allocations(listing, export);
    EXPORT_FOREACH (export, TREE_ENDED, NULL, SIZE_MAX)
        if (!listing->failed && export->attachments && export->kind->maps)
            list_allocations(listing, export);
    list_copied_ranges(listing);
    exports_unlock();
}
