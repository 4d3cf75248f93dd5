/* Our event is a word that the stream sets, not a hipEvent_t. Querying one of those looks at the
 * stream it was recorded in, which breaks a capture begun there since, and reads freed memory if it
 * has been destroyed.
 *
 * A callback sets the word. But HIP 5 blocks the caller once a few callbacks wait in a stream, so
 * there the GPU writes it, into a page of ours. */
#include "backend/hip/event.h"

#include "backend/hip/runtime.h"
#include "base/error.h"
#include "base/fork.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>

enum {
    PAGE_WORDS = 1024
};

/* Registered with HIP, not allocated from it: a reset must not free it. */
static alignas(PAGE_WORDS * sizeof(atomic_uint)) atomic_uint words[PAGE_WORDS];
static struct {
    pthread_mutex_t lock;          /* Guards `next` and the registration. A leaf. */
    atomic_bool taken[PAGE_WORDS]; /* cleared without the lock, by the service thread */
    size_t next;
} page = {.lock = PTHREAD_MUTEX_INITIALIZER};

static atomic_uint *word_take(void)
{
    atomic_uint *word = NULL;
    pthread_mutex_lock(&page.lock);
    bool registered =
        hip_buffer_id(words) || hip.hipHostRegister(words, sizeof(words), 0) == HIP_OK;
    for (size_t left = PAGE_WORDS; registered && !word && left > 0; left--) {
        size_t at = page.next++ % PAGE_WORDS;
        if (!atomic_exchange(&page.taken[at], true))
            word = &words[at];
    }
    pthread_mutex_unlock(&page.lock);
    return word;
}

static void word_give_back(atomic_uint *word)
{
    *word = 0;
    page.taken[word - words] = false;
}

/* Work that failed is over too. */
static void event_set(void *stream, int status, void *word)
{
    (void)stream;
    (void)status;
    atomic_store_explicit((atomic_uint *)word, 1, memory_order_release);
}

ipccache_status_t hip_event_enqueue(void *stream, void **event)
{
    *event = hip_at_least(6, 0) ? NULL : word_take();
    if (*event && hip.hipStreamWriteValue32(stream, *event, 1, 0) == HIP_OK)
        return IPCCACHE_SUCCESS;
    if (*event)
        word_give_back(*event);

    *event = calloc(1, sizeof(atomic_uint));
    if (!*event)
        return error_no_memory();
    int code = hip.hipStreamAddCallback(stream, event_set, *event, 0);
    if (code == HIP_OK)
        return IPCCACHE_SUCCESS;
    free(*event);
    return hip_check("hipStreamAddCallback", code);
}

bool hip_event_done(void *event)
{
    if (!atomic_load_explicit((atomic_uint *)event, memory_order_acquire))
        return false;
    if ((uintptr_t)event - (uintptr_t)words < sizeof(words))
        word_give_back(event);
    else
        free(event);
    return true;
}

static void hip_event_after_fork(void)
{
    pthread_mutex_init(&page.lock, NULL);
}
FORK_CALLS(hip_event_after_fork);
