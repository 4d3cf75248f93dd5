/* Sizes, offsets and values, worked out twice: from our declarations and from a vendor's header. */
#ifndef VENDOR_ABI_FACTS_H
#define VENDOR_ABI_FACTS_H

#include <stddef.h>
#include <stdint.h>

struct fact {
    const char *name;
    size_t value;
};

#define FACT(expression) {#expression, (size_t)(expression)},
#define TYPE(type) FACT(sizeof(type)) FACT(_Alignof(type))
#define FIELD(type, field) FACT(offsetof(type, field)) FACT(sizeof(((type *)0)->field))

const struct fact *our_facts(void);

#endif
