/* A way to send from a registered buffer, to be measured. Every failure is fatal. */
#ifndef PEERS_SENDER_H
#define PEERS_SENDER_H

#include "tools/measure/subject.h"

struct outbox {
    void *ptr;
    size_t size;
    void *region;
};

struct sender {
    const struct subject *receiver;
    /* The first sets outbox->region. */
    void (*enrol)(struct outbox *outbox);
    void (*withdraw)(const struct outbox *outbox);
    /* Makes the buffer's rkey `times` times. After each it takes and gives back `incoming`, unless
     * that is NULL, and so does the work of both ends of a message. */
    void (*send)(const struct outbox *outbox, const rkey_t *incoming, size_t times);
};

/* Defines a send() with direct calls. */
#define SENDER_LOOP(name, pack, take, give_back)                                                   \
    static void name(const struct outbox *outbox, const rkey_t *incoming, size_t times)            \
    {                                                                                              \
        for (; times > 0; times--) {                                                               \
            rkey_t outgoing;                                                                       \
            ipccache_ref_t ref;                                                                    \
            pack(&outgoing, outbox);                                                               \
            if (incoming) {                                                                        \
                take(&ref, incoming);                                                              \
                give_back(&ref, incoming);                                                         \
            }                                                                                      \
        }                                                                                          \
    }

#endif
