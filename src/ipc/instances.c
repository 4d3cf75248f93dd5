/* Copies find each other by an ELF note, since a static copy has no symbol that dlsym() could find.
 * They look only as they are loaded, so no later call takes the dynamic loader's lock. */
#include "ipc/instances.h"

#include "base/compiler.h"
#include "base/error.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>

#define NOTE_NAME "libipccache"

/* Shared by all copies. It is on the heap, so that the copy which made it can be unloaded. */
struct instance_list {
    struct instance *_Atomic first;
};

extern HIDDEN struct instance_list *instances_list;
__attribute__((used)) struct instance_list *instances_list;

/* The note's content is the distance from there to instances_list. */
__asm__(".pushsection .note.ipccache, \"a\", %note\n"
        ".balign 4\n"
        ".long 12, 4, 1\n"
        ".asciz \"" NOTE_NAME "\"\n"
        ".long instances_list - .\n"
        ".popsection");

struct note {
    ElfW(Nhdr) header;
    char name[sizeof(NOTE_NAME)];
    int32_t distance;
};

static size_t note_padded(size_t size)
{
    return (size + 3) / 4 * 4;
}

static struct instance_list *instances_read_notes(const char *at, size_t left)
{
    for (struct note note; left >= sizeof(note);) {
        memcpy(&note, at, sizeof(note));
        if (note.header.n_namesz == sizeof(note.name) && note.header.n_type == 1 &&
            memcmp(note.name, NOTE_NAME, sizeof(note.name)) == 0) {
            uintptr_t from = (uintptr_t)at + offsetof(struct note, distance);
            return *(struct instance_list **)(from + (uintptr_t)(intptr_t)note.distance);
        }
        size_t size = sizeof(note.header) + note_padded(note.header.n_namesz) +
                      note_padded(note.header.n_descsz);
        if (size > left)
            break;
        at += size;
        left -= size;
    }
    return NULL;
}

static int instances_search_object(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size;
    (void)unused;
    for (int i = 0; i < object->dlpi_phnum && !instances_list; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_NOTE && segment->p_align <= 4)
            instances_list = instances_read_notes(
                (const char *)(object->dlpi_addr + segment->p_vaddr), segment->p_memsz);
    }
    return instances_list != NULL;
}

/* Ahead of the constructors of a program that has this copy linked in. */
__attribute__((constructor(101))) static void instances_find_list(void)
{
    if (!dl_iterate_phdr(instances_search_object, NULL))
        instances_list = calloc(1, sizeof(*instances_list));
}

bool instances_join(struct instance *self)
{
    if (!instances_list)
        return false;
    for (const struct instance *at = instances_list->first; at; at = at->next)
        if (at == self)
            return false;
    self->next = instances_list->first;
    while (!atomic_compare_exchange_weak(&instances_list->first, &self->next, self))
        continue;
    return true;
}

bool instances_are_several(void)
{
    const struct instance *first = instances_list ? instances_list->first : NULL;
    return first && first->next;
}

ipccache_status_t instances_forward(const struct instance *self,
                                    const struct instance_request *request)
{
    ipccache_status_t result = IPCCACHE_SUCCESS;
    for (const struct instance *at = instances_list ? instances_list->first : NULL; at;
         at = at->next) {
        int code = 0;
        const char *text = "";
        ipccache_status_t status = at == self ? IPCCACHE_SUCCESS : at->serve(request, &code, &text);
        if (status != IPCCACHE_SUCCESS)
            result = error_driver(status, code, "%s", text);
    }
    return result;
}
