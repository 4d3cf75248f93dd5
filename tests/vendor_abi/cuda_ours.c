/* The facts by our own declarations, which cannot share a file with the real ones. */
#include "backend/cuda/types.h"
#include "cuda_facts.h"

const struct fact *our_facts(void)
{
    static const struct fact facts[] = {CUDA_FACTS};
    return facts;
}
