/* The pointers that the program has open in the cache through the vendor-signature calls. */
#include "dropin/opened.h"

#include "base/process.h"

#include <pthread.h>
#include <stdlib.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

struct opened {
    void *ptr;
    size_t count;
    int device;
    UT_hash_handle hh;
};

/* Guards table. No lock is taken under it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct opened *table;

static void after_fork(void)
{
    pthread_mutex_init(&lock, NULL);
    process_abandon(&table, sizeof(void *));
}

static void watch_forks(void)
{
    (void)pthread_atfork(NULL, NULL, after_fork);
}

static void lock_table(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&lock);
}

bool opened_add(void *ptr, int device)
{
    struct opened *opened;
    lock_table();
    HASH_FIND_PTR(table, &ptr, opened);
    if (!opened && (opened = calloc(1, sizeof(*opened)))) {
        opened->ptr = ptr;
        HASH_ADD_PTR(table, ptr, opened);
        if (!opened->hh.tbl) {
            free(opened);
            opened = NULL;
        }
    }
    if (opened) {
        opened->count++;
        opened->device = device;
    }
    pthread_mutex_unlock(&lock);
    return opened != NULL;
}

bool opened_take(void *ptr, int *device)
{
    struct opened *opened;
    lock_table();
    HASH_FIND_PTR(table, &ptr, opened);
    bool found = opened != NULL;
    if (found) {
        *device = opened->device;
        if (--opened->count == 0) {
            HASH_DEL(table, opened);
            free(opened);
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}
