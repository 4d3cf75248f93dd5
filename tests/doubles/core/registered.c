/* Host memory that the program has registered. */
#include "sim.h"

#include <stdlib.h>

struct registration {
    struct registration *next;
    const char *base;
    size_t size;
    void *domain;
};

static struct registration *registrations;

static struct registration *registration_find(const char *ptr, size_t size)
{
    struct registration *each = registrations;
    while (each && (ptr >= each->base + each->size || each->base >= ptr + size))
        each = each->next;
    return each;
}

bool sim_is_registered(const void *ptr)
{
    return registration_find(ptr, 1) != NULL;
}

enum sim_status sim_register(void *domain, const void *base, size_t size)
{
    if (!base || !size || sim_is_device_address(base))
        return SIM_INVALID;
    if (registration_find(base, size))
        return SIM_OVERLAP;
    struct registration *added = malloc(sizeof(*added));
    if (!added)
        return SIM_NO_MEMORY;
    *added = (struct registration){registrations, base, size, domain};
    registrations = added;
    return SIM_OK;
}

static void registrations_drop(const void *domain, const void *base)
{
    for (struct registration **link = &registrations; *link;) {
        struct registration *each = *link;
        if (each->domain == domain && (!base || each->base == base)) {
            *link = each->next;
            free(each);
        } else {
            link = &each->next;
        }
    }
}

bool sim_unregister(const void *base, enum sim_drain how)
{
    const struct registration *found = registration_find(base, 1);
    if (!found || found->base != base)
        return false;
    void *domain = found->domain;
    sim_drain(domain, how);
    registrations_drop(domain, base);
    return true;
}

void sim_unregister_all(void *domain)
{
    registrations_drop(domain, NULL);
}

enum sim_status sim_submit_counter(struct sim_stream *stream, enum sim_work_kind kind, void *ptr,
                                   uint64_t value)
{
    if ((uintptr_t)ptr % sizeof(value) || !(sim_is_device_address(ptr) || sim_is_registered(ptr)))
        return SIM_INVALID;
    return sim_submit(stream, &(struct sim_work){.kind = kind,
                                                 .dst = kind == SIM_WORK_STORE ? ptr : NULL,
                                                 .src = kind == SIM_WORK_AWAIT ? ptr : NULL,
                                                 .size = sizeof(value),
                                                 .value = value});
}
