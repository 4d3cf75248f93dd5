/* The pointers that the program has open in the cache through the vendor-signature calls. */
#include "dropin/opened.h"

#include "base/process.h"
#include "base/tally.h"

#include <pthread.h>

/* Guards the tables. No lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tally *tables[OPENED_KINDS];

static void after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
    process_abandon(tables, sizeof(tables));
}

static void watch_forks(void)
{
    (void)pthread_atfork(NULL, NULL, after_fork);
}

static void lock_tables(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&lock);
}

bool opened_add(enum opened_kind kind, void *ptr, int device)
{
    lock_tables();
    bool added = tally_add(&tables[kind], ptr, device);
    pthread_mutex_unlock(&lock);
    return added;
}

bool opened_take(enum opened_kind kind, void *ptr, int *device)
{
    lock_tables();
    bool found = tally_take(&tables[kind], ptr, device) >= 0;
    pthread_mutex_unlock(&lock);
    return found;
}
