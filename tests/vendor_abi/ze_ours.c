/* The Level Zero facts by our own declarations, which have the vendor's names. */
#include "kits/ze.h"
#include "ze_facts.h"

const struct fact *our_facts(void)
{
    static const struct fact facts[] = {ZE_FACTS};
    return facts;
}
