/* The owner that the fuzzers' holder talks to. */
#include "fake_owner.h"

#include "backend/host/host.h"
#include "base/fd.h"
#include "base/packet.h"
#include "base/process.h"
#include "ipc/listing.h"
#include "ipc/page.h"
#include "ipc/parts.h"
#include "ipc/ring.h"
#include "ipc/wire.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    MOST_FD = 256,
    TEXT_SIZE = 96
};

static const uint64_t identity = 0xfa4e0001;
static unsigned char plain_memory[FUZZ_MEMORY_SIZE];

/* Set before the thread starts, or used by the fuzzer's thread alone. */
static int listener, events, memory_fd, ring_fd;
static struct page *page;
static struct fake_exports models;
static char link_path[PATH_MAX];

union answer {
    struct wire_parts parts;
    struct wire_report report;
};

static struct {
    pthread_mutex_t lock;
    bool connected[MOST_FD];
    int attached_fd; /* 0 for none */
    struct wire_message attach;
    uint8_t damage[UINT8_MAX];
    struct input damage_left;
    struct backend_range chunks;
    int pair[2]; /* on which their answers are caught */
} shared = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void disconnect(int fd)
{
    close(fd);
    shared.connected[fd] = false;
    if (shared.attached_fd == fd)
        shared.attached_fd = 0;
}

/* An fd. It lists an export, a mapping of that, and a helper context. */
static int damaged_listing(struct input *input)
{
    struct listing listing = {0};
    listing_add_process(&listing, identity, 0, false, "fake owner");
    for (int role = PIECE_EXPORTED; role <= PIECE_HELPER; role++)
        listing_add_piece(&listing, (struct listing_piece){.role = (uint8_t)role,
                                                           .backend = IPCCACHE_BACKEND_CUDA,
                                                           .owner = identity,
                                                           .id = 1,
                                                           .bytes = FUZZ_MEMORY_SIZE,
                                                           .uuid = {1}});
    input_damage(input, listing.bytes, listing.size);
    listing.size = input_size(input, listing.size, listing.size);
    int fd = listing_to_fd(&listing);
    REQUIRE(fd >= 0);
    return fd;
}

static void answer(int fd, const struct wire_message *question)
{
    static union answer sent;
    memset(&sent, 0, sizeof(sent));
    struct input *input = &shared.damage_left;
    struct packet_fds fds = {0};
    int usual_fd = memory_fd;
    size_t size = offsetof(struct wire_report, rows) + sizeof(struct wire_row);
    if (question->header.type == WIRE_FETCH) {
        sent.parts = (struct wire_parts){wire_header(WIRE_PARTS), .count = 1,
                                         .parts = {{FUZZ_MEMORY_SIZE, .has_fd = 1}}};
        size = offsetof(struct wire_parts, parts) + sizeof(struct wire_part);
        fds.count = 1;
    } else {
        sent.report = (struct wire_report){wire_header(WIRE_REPORT), .row_count = 1};
        usual_fd = damaged_listing(input);
        fds.count = 1;
    }
    size = input_size(input, size, sizeof(sent));
    fds.count = (int)input_size(input, (size_t)fds.count, WIRE_MAX_PARTS);
    for (int i = 0; i < fds.count; i++)
        fds.fds[i] = input_byte(input) % 4 == 3 ? events : usual_fd;
    input_damage(input, &sent, size + (size == 0));
    input->size = 0;
    (void)packet_send(fd, &sent, size, &fds);
    if (usual_fd != memory_fd)
        fd_close(usual_fd);
}

static void answer_for_chunks(int fd, struct wire_message *question)
{
    static struct wire_parts sent;
    struct input *input = &shared.damage_left;
    input_damage(input, question, sizeof(*question));
    parts_send(shared.pair[0], question, &shared.chunks, NULL);
    ssize_t size = packet_receive(shared.pair[1], &sent, sizeof(sent), NULL);
    REQUIRE(size > 0 && sent.count <= WIRE_MAX_PARTS);
    REQUIRE(sent.count == 0 || (uint64_t)question->first + sent.count <= shared.chunks.count);
    input_damage(input, &sent, (size_t)size);
    (void)packet_send(fd, &sent, input_size(input, (size_t)size, sizeof(sent)), NULL);
}

static void watch(int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    REQUIRE(fd >= 0 && fd < MOST_FD && epoll_ctl(events, EPOLL_CTL_ADD, fd, &event) == 0);
}

static void serve_one(int fd)
{
    struct wire_message message;
    if (fd == listener) {
        fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        watch(fd);
        shared.connected[fd] = true;
    } else if (packet_receive(fd, &message, sizeof(message), NULL) <= 0) {
        disconnect(fd);
    } else if (message.header.type == WIRE_ATTACH) {
        shared.attached_fd = fd;
        shared.attach = message;
    } else if (message.header.type == WIRE_FETCH && shared.chunks.count) {
        answer_for_chunks(fd, &message);
    } else if (message.header.type >= WIRE_FETCH) {
        answer(fd, &message);
    }
}

/* With the lock held, so that no event names a connection that has been closed. */
static void serve_ready(void)
{
    for (struct epoll_event event; epoll_wait(events, &event, 1, 0) == 1;)
        serve_one(event.data.fd);
}

static void *serve(void *arg)
{
    for (struct epoll_event event;;) {
        (void)epoll_wait(events, &event, 1, -1);
        pthread_mutex_lock(&shared.lock);
        serve_ready();
        pthread_mutex_unlock(&shared.lock);
    }
    return arg;
}

/* Real exports of this process show what valid ones look like. */
static void model(struct descriptor *descriptor, void *memory)
{
    ipccache_desc_t desc;
    REQUIRE_OK(ipc_handle_export(&desc, memory, FUZZ_MEMORY_SIZE));
    REQUIRE_OK(descriptor_decode(&desc, descriptor));
    REQUIRE_OK(ipccache_revoke(memory, FUZZ_MEMORY_SIZE, FUZZ_PATIENCE_MS));
    descriptor->owner = identity;
}

static void make_models(void)
{
    void *memory;
    REQUIRE_OK(ipccache_host_alloc(&memory, FUZZ_MEMORY_SIZE));
    model(&models.host, memory);
    REQUIRE_OK(ipccache_host_free(memory));
    model(&models.plain, plain_memory);
    const void *addresses[] = {plain_memory, &identity};
    memcpy(models.plain.handle, addresses, sizeof(addresses));
}

static void make_page(void)
{
    struct page_view view;
    REQUIRE(page_open(&view, process_id()) == 0);
    const struct page *own = view.page;
    int fd = dir_open_file(identity, DIR_PAGE, O_RDWR | O_CREAT);
    size_t size = offsetof(struct page, tags) + own->slots * sizeof(uint64_t);
    REQUIRE(write(fd, own, size) == (ssize_t)size);
    page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    REQUIRE(page != MAP_FAILED);
    page_close(&view);
}

void fake_start(void)
{
    fuzz_fill(plain_memory);
    memory_fd = memfd_create("fake", MFD_CLOEXEC);
    REQUIRE(write(memory_fd, plain_memory, FUZZ_MEMORY_SIZE) == FUZZ_MEMORY_SIZE);
    ring_fd = memfd_create("fake ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    REQUIRE(ftruncate(ring_fd, RING_CELLS * sizeof(struct ring_cell)) == 0);
    REQUIRE(fcntl(ring_fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    make_models();
    fuzz_path(link_path, dir_link_id(descriptor_handle_key(&backend_host, models.host.handle)),
              DIR_LINK);

    /* Named only once it listens, or the library would sweep it away for a dead process's. */
    char path[PATH_MAX];
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    fuzz_path(path, identity + 1, DIR_SOCKET);
    REQUIRE(strlen(path) + 1 < sizeof(address.sun_path));
    memcpy(address.sun_path, path, strlen(path));
    address.sun_path[strlen(path)] = '~';
    listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    REQUIRE(bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0);
    REQUIRE(listen(listener, SOMAXCONN) == 0);
    fuzz_path(path, identity, DIR_SOCKET);
    REQUIRE(rename(address.sun_path, path) == 0);
    make_page();
    events = epoll_create1(EPOLL_CLOEXEC);
    watch(listener);
    REQUIRE_OK(process_thread("fake owner", serve, NULL));
}

static void renew(struct descriptor *descriptor, uint32_t slot)
{
    struct descriptor_head *head = &descriptor->head;
    head->key[0]++;
    head->range_check = descriptor_range_check(head->key, head->offset, head->size);
    descriptor->slot = slot;
    descriptor_seal(descriptor);
    page->tags[slot] = descriptor_tag(head->key);
}

void fake_export(struct fake_exports *exports)
{
    renew(&models.host, 0);
    renew(&models.plain, 1);
    *exports = models;
    const struct descriptor *host = &models.host;
    struct locator locator = {identity, descriptor_tag(host->head.key), host->slot, host->stamp};
    REQUIRE(dir_link_write(dir_link_id(descriptor_handle_key(&backend_host, host->handle)),
                           &locator) == 0);
}

void fake_end_exports(void)
{
    page->tags[0] = page->tags[1] = 0;
}

/* The library reads a link's text, and never follows it. */
void fake_damage_link(struct input *input)
{
    char text[TEXT_SIZE + 1] = "";
    (void)!readlink(link_path, text, TEXT_SIZE);
    input_damage(input, text, TEXT_SIZE);
    (void)unlink(link_path);
    (void)!symlink(text, link_path);
}

void fake_damage_next_answer(struct input *input)
{
    pthread_mutex_lock(&shared.lock);
    shared.damage_left = (struct input){shared.damage, input_byte(input)};
    for (size_t i = 0; i < shared.damage_left.size; i++)
        shared.damage[i] = (uint8_t)input_byte(input);
    pthread_mutex_unlock(&shared.lock);
}

uint64_t fake_serve_chunks(const struct backend_range *range)
{
    pthread_mutex_lock(&shared.lock);
    serve_ready();
    if (!shared.chunks.count)
        REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, shared.pair) == 0);
    shared.chunks = *range;
    pthread_mutex_unlock(&shared.lock);
    return identity;
}

void fake_tell(struct input *input)
{
    pthread_mutex_lock(&shared.lock);
    serve_ready();
    static struct wire_message sent[WIRE_COMMAND_SIZE / sizeof(struct wire_message) + 2];
    memset(sent, 'x', sizeof(sent));
    static const enum wire_type types[] = {WIRE_ENDED, WIRE_COMMAND, WIRE_RING};
    enum wire_type type = types[input_byte(input) % 3];
    *sent = (struct wire_message){wire_header(type), shared.attach.slot, shared.attach.serial,
                                  .sender = identity};
    input_damage(input, sent, sizeof(*sent));
    size_t size = input_size(input, sizeof(*sent), sizeof(sent));
    struct packet_fds fds = {(int)input_size(input, type == WIRE_RING, 2),
                             {input_byte(input) % 2 ? memory_fd : ring_fd, events}};
    if (shared.attached_fd)
        (void)packet_send(shared.attached_fd, sent, size, &fds);
    pthread_mutex_unlock(&shared.lock);
}

void fake_hang_up(void)
{
    pthread_mutex_lock(&shared.lock);
    serve_ready();
    for (int fd = 0; fd < MOST_FD; fd++)
        if (shared.connected[fd])
            disconnect(fd);
    shared.damage_left.size = 0;
    pthread_mutex_unlock(&shared.lock);
}
