/* The pointers that the program has open in the cache through the vendor-signature calls. */
#include "compat/opened.h"

#include "base/fork.h"
#include "base/tally.h"

#include <pthread.h>

/* Guards the tables. No lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tally *tables[OPENED_KINDS];
FORK_ZEROES(lock);
FORK_ZEROES(tables);

bool opened_add(enum opened_kind kind, void *ptr, int device)
{
    pthread_mutex_lock(&lock);
    bool added = tally_add(&tables[kind], ptr, device);
    pthread_mutex_unlock(&lock);
    return added;
}

bool opened_take(enum opened_kind kind, void *ptr, int *device)
{
    pthread_mutex_lock(&lock);
    bool found = tally_take(&tables[kind], ptr, device) >= 0;
    pthread_mutex_unlock(&lock);
    return found;
}
