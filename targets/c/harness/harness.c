/* Drives the library from freestanding C, over a driver whose copies run only when polled. */
#include "outboard_firmware.h"

/* From the platform: host.c or mps2.c. */
void say(const char *text);

#define TEXT(x) #x
#define LINE(x) TEXT(x)
#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            say("harness.c:" LINE(__LINE__) ": failed: " #condition "\n"); \
            return 1; \
        } \
    } while (0)
#define OK(call) CHECK((call) == OUTBOARD_OK)
#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))

enum { PAGE = 4096, BLOCK = 16 * PAGE, BLOCKS = 4, RING = 16, OUR_OWN_ERROR = 77 };
static const uint64_t BASE = 0x500000000, WINDOW = 0x7000000000;

struct card {
    uint8_t memory[BLOCKS * BLOCK];
    bool taken[BLOCKS];
    struct { uint8_t *to, *from; uint64_t len; } ring[RING];
    unsigned queued, run;
    int blocks, queues, locks, events;
    OutboardStatus failure;
};

static OutboardStatus allocate(void *context, uint32_t kind, uint64_t size, uint64_t *address) {
    struct card *card = context;
    for (int block = 0; block < BLOCKS && kind == OUTBOARD_DEVICE && size <= BLOCK; block++) {
        if (!card->taken[block]) {
            card->taken[block] = true, card->blocks++;
            *address = BASE + (uint64_t)block * BLOCK;
            return OUTBOARD_OK;
        }
    }
    return OUTBOARD_OUT_OF_MEMORY;
}

static OutboardStatus free_block(void *context, uint32_t kind, uint64_t address) {
    struct card *card = context;
    card->taken[(address - BASE) / BLOCK] = false, card->blocks--;
    return kind == OUTBOARD_DEVICE ? OUTBOARD_OK : OUR_OWN_ERROR;
}

/* Every queue is the one ring. */
static OutboardStatus create_queue(void *context, uint64_t *queue) {
    *queue = (uint64_t)++((struct card *)context)->queues;
    return OUTBOARD_OK;
}

static OutboardStatus destroy_queue(void *context, uint64_t) {
    ((struct card *)context)->queues--;
    return OUTBOARD_OK;
}

static uint8_t *reach(struct card *card, uint64_t address, bool on_host) {
    return on_host ? (uint8_t *)(uintptr_t)address : card->memory + (address - BASE);
}

static OutboardStatus copy(void *context, uint64_t, uint32_t direction, uint64_t to, uint64_t from,
                           uint64_t len) {
    struct card *card = context;
    if (card->queued - card->run == RING) return OUR_OWN_ERROR;
    unsigned slot = card->queued++ % RING;
    card->ring[slot].to = reach(card, to, direction == OUTBOARD_TO_HOST);
    card->ring[slot].from = reach(card, from, direction == OUTBOARD_TO_DEVICE);
    card->ring[slot].len = len;
    return OUTBOARD_OK;
}

static OutboardStatus query(void *context, uint64_t, bool *done) {
    struct card *card = context;
    if (card->failure) card->run = card->queued;
    *done = card->run == card->queued;
    if (!*done) {
        unsigned slot = card->run++ % RING;
        for (uint64_t i = 0; i < card->ring[slot].len; i++) card->ring[slot].to[i] = card->ring[slot].from[i];
    }
    return card->failure;
}

static OutboardStatus lock_pages(void *context, uint64_t host, uint64_t, uint64_t *device) {
    ((struct card *)context)->locks++;
    *device = host + WINDOW;
    return OUTBOARD_OK;
}

static OutboardStatus unlock_pages(void *context, uint64_t, uint64_t) {
    ((struct card *)context)->locks--;
    return OUTBOARD_OK;
}

static OutboardStatus create_event(void *context, uint64_t *event) {
    *event = (uint64_t)++((struct card *)context)->events;
    return OUTBOARD_OK;
}

static OutboardStatus destroy_event(void *context, uint64_t) {
    ((struct card *)context)->events--;
    return OUTBOARD_OK;
}

static struct card card;
static OutboardDriver driver = {
    .context = &card, .memory = sizeof card.memory, .alignment = PAGE, .page_size = PAGE,
    .allocate = allocate, .free = free_block, .create_queue = create_queue,
    .destroy_queue = destroy_queue, .copy = copy, .query = query, .lock_pages = lock_pages,
    .unlock_pages = unlock_pages, .create_event = create_event, .destroy_event = destroy_event,
};
static uint64_t storage[(80 << 10) / 8];
static OutboardDevice *device;
static uint32_t numbers[4] = {1, 2, 3, 4}, back[4];

static int starts(void) {
    CHECK(outboard_init(storage, outboard_storage_size() - 1, &driver, 0, &device) == OUTBOARD_BAD_SIZE);
    CHECK(outboard_init((char *)storage + 1, sizeof storage - 1, &driver, 0, &device) == OUTBOARD_BAD_ALIGNMENT);
    driver.query = NULL;
    CHECK(outboard_init(storage, sizeof storage, &driver, 0, &device) == OUTBOARD_BAD_ARGUMENT);
    driver.query = query;
    CHECK(outboard_trim(NULL) == OUTBOARD_BAD_ARGUMENT);
    OK(outboard_init(storage, sizeof storage, &driver, 0, &device));
    OK(outboard_configure(device, OUTBOARD_DEVICE, UINT64_MAX, BLOCK, BLOCK));
    return 0;
}

static int allocates(void) {
    uint64_t small, zeroed;
    OutboardAllocation found;
    OutboardStats stats;
    OK(outboard_allocate(device, OUTBOARD_DEVICE, 65, 64, &small));
    OK(outboard_find(device, small + 64, &found));
    CHECK(small >= BASE && found.address == small && found.size == 65 && found.pool == OUTBOARD_DEVICE);
    CHECK(outboard_free(device, OUTBOARD_DEVICE, small + 1) == OUTBOARD_INTERIOR);
    CHECK(outboard_free(device, OUTBOARD_HOST, small) == OUTBOARD_WRONG_KIND);
    CHECK(outboard_allocate(device, OUTBOARD_DEVICE, 5ull << 30, 0, &zeroed) == OUTBOARD_OUT_OF_MEMORY);
    CHECK(outboard_allocate(device, OUTBOARD_SHARED, 8, 0, &zeroed) == OUTBOARD_UNSUPPORTED);
    CHECK(outboard_allocate(device, 9, 8, 0, &zeroed) == OUTBOARD_BAD_ARGUMENT);
    OK(outboard_free(device, OUTBOARD_DEVICE, small));
    CHECK(outboard_free(device, OUTBOARD_DEVICE, small) == OUTBOARD_NOT_ALLOCATED);
    OK(outboard_stats(device, OUTBOARD_DEVICE, &stats));
    CHECK(stats.in_use == 0 && stats.peak == 128 && stats.cached == BLOCK && card.blocks == 1);
    OK(outboard_trim(device));
    CHECK(card.blocks == 0);

    for (size_t i = 0; i < sizeof card.memory; i++) card.memory[i] = 0xa5;
    OK(outboard_allocate(device, OUTBOARD_ZEROED, 300, 0, &zeroed));
    for (int i = 0; i < 300; i++) CHECK(*reach(&card, zeroed + i, false) == 0);
    return 0;
}

static int queues(void) {
    uint64_t buffer, other, event, again;
    OutboardLease lease;
    bool done;
    OK(outboard_allocate(device, OUTBOARD_DEVICE, sizeof numbers, 0, &buffer));
    OK(outboard_lease(device, &lease));
    CHECK(outboard_copy(device, &lease, OUTBOARD_TO_DEVICE, buffer, ADDRESS(numbers), 17) == OUTBOARD_OUT_OF_BOUNDS);
    OK(outboard_copy(device, &lease, OUTBOARD_TO_DEVICE, buffer, ADDRESS(numbers), sizeof numbers));
    OK(outboard_copy(device, &lease, OUTBOARD_TO_HOST, ADDRESS(back), buffer, sizeof back));
    OK(outboard_free_after(device, &lease, OUTBOARD_DEVICE, buffer));
    OK(outboard_poll(device, &lease, &done));
    OK(outboard_allocate(device, OUTBOARD_DEVICE, sizeof numbers, 0, &other));
    CHECK(!done && other != buffer && outboard_shut_down(device) == OUTBOARD_IN_USE);
    OK(outboard_wait(device, &lease));
    OK(outboard_allocate(device, OUTBOARD_DEVICE, sizeof numbers, 0, &other));
    CHECK(back[3] == 4 && other == buffer);
    OK(outboard_release(device, &lease));
    CHECK(outboard_release(device, &lease) == OUTBOARD_BAD_ARGUMENT);

    OK(outboard_take_event(device, &event));
    OK(outboard_give_event(device, event));
    OK(outboard_take_event(device, &again));
    OK(outboard_give_event(device, again));
    CHECK(again == event && card.events > 0);
    return 0;
}

static int pins_and_maps(void) {
    uint64_t seen;
    OK(outboard_pin(device, ADDRESS(numbers), 8, &seen));
    CHECK(seen == ADDRESS(numbers) + WINDOW && card.locks > 0);
    CHECK(outboard_pin(device, ADDRESS(numbers) + 4, 8, &seen) == OUTBOARD_OVERLAP);
    OK(outboard_unpin(device, ADDRESS(numbers)));
    CHECK(card.locks == 0);

    OutboardMap map = {ADDRESS(numbers), sizeof numbers, OUTBOARD_MAP_TO};
    OK(outboard_map_enter(device, &map, 1));
    OK(outboard_translate(device, ADDRESS(&numbers[2]), &seen));
    numbers[2] = 30;
    OK(outboard_map_update(device, &map, 1));
    *reach(&card, seen, false) += 3;
    map.flags = OUTBOARD_MAP_FROM;
    OK(outboard_map_exit(device, &map, 1));
    CHECK(numbers[2] == 33 && outboard_translate(device, ADDRESS(numbers), &seen) == OUTBOARD_NOT_PRESENT);
    return 0;
}

static int survives_failures(void) {
    uint64_t buffer;
    OK(outboard_allocate(device, OUTBOARD_DEVICE, sizeof back, 0, &buffer));
    card.failure = OUR_OWN_ERROR;
    CHECK(outboard_copy(device, NULL, OUTBOARD_TO_HOST, ADDRESS(back), buffer, 4) == OUR_OWN_ERROR);
    card.failure = OUTBOARD_DEVICE_LOST;
    CHECK(outboard_copy(device, NULL, OUTBOARD_TO_HOST, ADDRESS(back), buffer, 4) == OUTBOARD_DEVICE_LOST);
    card.failure = OUTBOARD_OK;
    CHECK(outboard_allocate(device, OUTBOARD_DEVICE, 8, 0, &buffer) == OUTBOARD_DEVICE_LOST);
    OK(outboard_shut_down(device));
    CHECK(card.blocks == 0 && card.queues == 0 && card.events == 0);
    OK(outboard_allocate(device, OUTBOARD_DEVICE, 8, 0, &buffer));
    OK(outboard_shut_down(device));
    CHECK(card.blocks == 0 && *outboard_status_text(OUTBOARD_OK) == 's');
    return 0;
}

int main(void) {
    return starts() || allocates() || queues() || pins_and_maps() || survives_failures();
}
