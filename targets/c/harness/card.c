#include "card.h"

#include "board.h"

struct card card;
OutboardDriver driver;
_Alignas(PAGE) uint8_t cached[CACHED_BYTES];
static uint8_t behind_the_cache[CACHED_BYTES];

enum { LOCK_STATE = 0x5a, MODULE = 9, ADD_KERNEL = 3 };

/* Every function of the driver starts with this. */
static void enter(void *context) { CHECK(context == &card && !card.is_locked); }

static size_t lock(void *context) {
    enter(context);
    card.is_locked = true, card.lockings++;
    return LOCK_STATE;
}

static void unlock(void *, size_t state) {
    CHECK(card.is_locked && state == LOCK_STATE);
    card.is_locked = false;
}

static void switch_tasks(void) {
    void (*task)(void) = card.other_task;
    card.other_task = NULL;
    if (task) task();
}

static void yield(void *context) {
    enter(context);
    card.yields++;
    switch_tasks();
}

/* Time passes only while the card is jammed and somebody looks at the clock. */
uint32_t card_milliseconds(void *) { return card.clock += card.is_jammed; }

uint8_t *on_card(uint64_t address) { return card.memory + (size_t)(address - BASE); }

static uint64_t address_of(size_t page) {
    enum { FIRST_HOST_PAGE = PAGES + BANK_PAGES };
    return page < FIRST_HOST_PAGE ? BASE + page * PAGE : ADDRESS(cached + TEST_BYTES + (page - FIRST_HOST_PAGE) * PAGE);
}

static OutboardStatus allocate_in(size_t first, size_t end, uint64_t size, uint64_t *address) {
    size_t run = 0;
    for (size_t page = first; page < end; page++) {
        run = card.owners[page] ? 0 : run + 1;
        if (run * PAGE >= size) {
            *address = address_of(page + 1 - run);
            while (run--) card.owners[page - run] = *address;
            card.blocks++;
            return OUTBOARD_OK;
        }
    }
    return OUTBOARD_OUT_OF_MEMORY;
}

static OutboardStatus allocate(void *context, uint32_t kind, uint64_t size, uint64_t *address) {
    enter(context);
    if (kind == OUTBOARD_HOST && driver.has_host_memory) return allocate_in(PAGES + BANK_PAGES, ALL_PAGES, size, address);
    return kind == OUTBOARD_DEVICE ? allocate_in(0, PAGES, size, address) : OUTBOARD_UNSUPPORTED;
}

static OutboardStatus allocate_in_bank(void *context, uint32_t bank, uint64_t size, uint64_t *address) {
    enter(context);
    CHECK(bank == 1);
    return allocate_in(PAGES, PAGES + BANK_PAGES, size, address);
}

static OutboardStatus free_block(void *context, uint32_t kind, uint64_t address) {
    enter(context);
    size_t page = 0;
    while (page < ALL_PAGES && card.owners[page] != address) page++;
    CHECK(page < ALL_PAGES && kind == (page < PAGES + BANK_PAGES ? OUTBOARD_DEVICE : OUTBOARD_HOST));
    while (page < ALL_PAGES && card.owners[page] == address) card.owners[page++] = 0;
    card.blocks--;
    return OUTBOARD_OK;
}

static OutboardStatus create_queue(void *context, uint64_t *queue) {
    enter(context);
    for (*queue = 0; *queue < QUEUES; ++*queue) {
        if (card.rings[*queue].exists) continue;
        card.rings[*queue].exists = true, card.queues++;
        return OUTBOARD_OK;
    }
    return OUTBOARD_OUT_OF_MEMORY;
}

static OutboardStatus destroy_queue(void *context, uint64_t queue) {
    enter(context);
    CHECK(card.rings[queue].exists && card.rings[queue].run == card.rings[queue].queued);
    card.rings[queue].exists = false, card.queues--;
    return OUTBOARD_OK;
}

static void run_one(struct ring *ring) {
    if (ring->run == ring->queued || card.is_jammed) return;
    struct command *command = &ring->commands[ring->run++ % SLOTS];
    for (size_t i = 0; i < command->len; i++) {
        if (command->kind == ADD) command->to[i] += command->pattern[0];
        else command->to[i] = command->kind == FILL ? command->pattern[i % 4] : command->from[i];
    }
}

static OutboardStatus submit(uint64_t queue, struct command command) {
    struct ring *ring = &card.rings[queue];
    CHECK(ring->exists);
    if (ring->queued - ring->run == SLOTS) run_one(ring);
    if (ring->queued - ring->run == SLOTS) return OUR_OWN_ERROR;
    ring->commands[ring->queued++ % SLOTS] = command;
    return OUTBOARD_OK;
}

static void abort_work(void *context) {
    enter(context);
    for (int queue = 0; queue < QUEUES; queue++) card.rings[queue].run = card.rings[queue].queued;
    card.aborts++;
}

static bool is_cached(uint64_t host) { return driver.cache_line && host - ADDRESS(cached) < CACHED_BYTES; }

/* Memory outside `cached` stands for memory that the cache does not cover. */
static uint8_t *reach(uint64_t address, bool on_host) {
    if (!on_host && address - BASE < sizeof card.memory) return on_card(address);
    return is_cached(address) ? behind_the_cache + (size_t)(address - ADDRESS(cached)) : (uint8_t *)(uintptr_t)address;
}

static void check_limits(uint64_t addresses, uint64_t len) {
    CHECK(!driver.max_transfer || len <= driver.max_transfer);
    CHECK(!driver.transfer_alignment || ((addresses | len) & (driver.transfer_alignment - 1)) == 0);
}

static OutboardStatus fill(void *context, uint64_t queue, uint64_t address, const uint8_t *pattern,
                           size_t pattern_len, uint64_t len) {
    enter(context);
    check_limits(address, len);
    card.fills++;
    struct command command = {.kind = FILL, .to = reach(address, false), .len = (size_t)len};
    for (size_t i = 0; i < 4; i++) command.pattern[i] = pattern[i & (pattern_len - 1)];
    return submit(queue, command);
}

static OutboardStatus copy(void *context, uint64_t queue, uint32_t direction, uint64_t to, uint64_t from,
                           uint64_t len) {
    enter(context);
    check_limits(to | from, len);
    card.copies++;
    uint8_t *source = reach(from, direction == OUTBOARD_TO_DEVICE);
    return submit(queue, (struct command){COPY, reach(to, direction == OUTBOARD_TO_HOST), source,
                                          (size_t)len - card.drops_last_byte, {0}});
}

static OutboardStatus query(void *context, uint64_t queue, bool *done) {
    enter(context);
    struct ring *ring = &card.rings[queue];
    if (!driver.yield) switch_tasks();
    if (card.failure) ring->run = ring->queued;
    *done = ring->run == ring->queued;
    run_one(ring);
    return card.failure;
}

static OutboardStatus move_lines(void *context, uint64_t host, uint64_t len, bool to_memory) {
    enter(context);
    CHECK(((host | len) & (LINE - 1)) == 0);
    for (size_t at = (size_t)(host - ADDRESS(cached)), i = 0; is_cached(host) && i < len; i++, at++) {
        if (to_memory) behind_the_cache[at] = cached[at];
        else cached[at] = behind_the_cache[at];
    }
    return OUTBOARD_OK;
}

static OutboardStatus clean(void *context, uint64_t host, uint64_t len) { return move_lines(context, host, len, true); }

static OutboardStatus invalidate(void *context, uint64_t host, uint64_t len) {
    return move_lines(context, host, len, false);
}

static OutboardStatus lock_pages(void *context, uint64_t host, uint64_t, uint64_t *device) {
    enter(context);
    card.locks++;
    *device = host + WINDOW;
    return OUTBOARD_OK;
}

static OutboardStatus unlock_pages(void *context, uint64_t, uint64_t) {
    enter(context);
    card.locks--;
    return OUTBOARD_OK;
}

static OutboardStatus create_event(void *context, uint64_t *event) {
    enter(context);
    for (*event = 0; *event < EVENTS; ++*event) {
        if (card.has_event[*event]) continue;
        card.has_event[*event] = true, card.events++;
        return OUTBOARD_OK;
    }
    return OUTBOARD_OUT_OF_MEMORY;
}

static OutboardStatus destroy_event(void *context, uint64_t event) {
    enter(context);
    CHECK(card.has_event[event]);
    card.has_event[event] = false, card.events--;
    return OUTBOARD_OK;
}

static bool equal(const char *a, const char *b) {
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}

static OutboardStatus load(void *context, const void *image, size_t len, uint64_t *module) {
    enter(context);
    if (len != sizeof IMAGE || !equal(image, IMAGE)) return OUR_OWN_ERROR;
    *module = MODULE, card.modules++;
    return OUTBOARD_OK;
}

static OutboardStatus unload(void *context, uint64_t module) {
    enter(context);
    CHECK(module == MODULE && card.modules-- > 0);
    return OUTBOARD_OK;
}

static OutboardStatus find_kernel(void *context, uint64_t module, const char *name, OutboardKernel *kernel) {
    enter(context);
    CHECK(module == MODULE);
    *kernel = (OutboardKernel){.handle = ADD_KERNEL, .max_threads = 8, .parameters = 3};
    return equal(name, "add") ? OUTBOARD_OK : OUTBOARD_NOT_FOUND;
}

static OutboardStatus find_global(void *context, uint64_t, const char *name, uint64_t *address, uint64_t *len) {
    enter(context);
    *address = BASE - 4, *len = 4;
    return equal(name, "version") ? OUTBOARD_OK : OUTBOARD_NOT_FOUND;
}

/* Every thread adds the amount. */
static OutboardStatus launch(void *context, uint64_t queue, const OutboardLaunch *launch) {
    enter(context);
    CHECK(launch->kernel.handle == ADD_KERNEL && launch->argument_count >= 3);
    const uint64_t *words = launch->arguments;
    uint8_t amount = (uint8_t)((uint8_t)words[2] * launch->grid[0] * launch->block[0]);
    return submit(queue, (struct command){ADD, on_card(words[0]), NULL, (size_t)words[1], {amount}});
}

void reset_card(void) {
    __builtin_memset(&card, 0, sizeof card);
    driver = (OutboardDriver){
        .context = &card, .memory = PAGES * PAGE, .alignment = PAGE, .page_size = PAGE, .is_coherent = true,
        .allocate = allocate, .free = free_block, .create_queue = create_queue, .destroy_queue = destroy_queue,
        .copy = copy, .query = query, .lock_pages = lock_pages, .unlock_pages = unlock_pages,
        .create_event = create_event, .destroy_event = destroy_event,
        .lock = lock, .unlock = unlock, .yield = yield, .abort = abort_work,
        .banks = {BANK_PAGES * PAGE}, .allocate_in_bank = allocate_in_bank,
        .load = load, .unload = unload, .kernel = find_kernel, .global = find_global, .launch = launch,
        .max_grid = {4}, .max_block = {16}, .max_block_threads = 16,
    };
}

void add_cache(void) {
    driver.is_coherent = false, driver.cache_line = LINE;
    driver.clean = clean, driver.invalidate = invalidate;
}

void add_fill_and_host_memory(void) { driver.fill = fill, driver.has_host_memory = true; }

void add_clock(void) { driver.milliseconds = card_milliseconds; }
