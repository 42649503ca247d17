/* Drives the library from freestanding C. Each test has a new device, and must leave nothing on it. */
#include "board.h"
#include "card.h"

/* As in the library's build. */
#ifndef OUTBOARD_POOLS
#define OUTBOARD_POOLS 5
#endif

static uint64_t storage[(96 << 10) / 8];
static OutboardDevice *device;
static uint32_t numbers[4], back[4];

static OutboardStatus init_for(uint32_t tasks) {
    CHECK(outboard_storage_size_for(tasks) <= sizeof storage);
    return outboard_init(storage, outboard_storage_size_for(tasks), &driver, 0, &device);
}

static void start(void) { OK(init_for(1)); }

static uint64_t allocated(uint32_t pool, uint64_t size) {
    uint64_t address;
    OK(outboard_allocate(device, pool, size, 0, &address));
    return address;
}

static void refuses_bad_tables(void) {
    CHECK(outboard_init(storage, outboard_storage_size_for(0) - 1, &driver, 0, &device) == OUTBOARD_BAD_SIZE);
    CHECK(outboard_init((char *)storage + 1, sizeof storage - 1, &driver, 0, &device) == OUTBOARD_BAD_ALIGNMENT);
    CHECK(outboard_trim(NULL) == OUTBOARD_BAD_ARGUMENT && *outboard_status_text(OUTBOARD_OK) == 's');
#define REFUSED(change, status) reset_card(), change; CHECK(init_for(1) == status)
    REFUSED(driver.query = NULL, OUTBOARD_BAD_ARGUMENT);
    REFUSED(driver.yield = NULL, OUTBOARD_BAD_ARGUMENT);
    REFUSED(driver.unlock = NULL, OUTBOARD_BAD_ARGUMENT);
    REFUSED(driver.allocate_in_bank = NULL, OUTBOARD_BAD_ARGUMENT);
    REFUSED(driver.timeout_ms = 5, OUTBOARD_BAD_ARGUMENT);
    REFUSED((add_clock(), driver.abort = NULL), OUTBOARD_BAD_ARGUMENT);
    REFUSED((add_cache(), driver.invalidate = NULL), OUTBOARD_BAD_ARGUMENT);
    REFUSED((add_cache(), driver.cache_line = 48), OUTBOARD_BAD_ALIGNMENT);
    REFUSED(driver.transfer_alignment = 3, OUTBOARD_BAD_ALIGNMENT);
#if !__STDC_HOSTED__
    /* Programs that follow the manual give the default build this much. */
    CHECK(OUTBOARD_POOLS != 5 || outboard_storage_size() <= 8192 * sizeof(uint64_t));
    REFUSED(driver.is_coherent = false, OUTBOARD_UNKNOWN_CACHE);
#endif
    reset_card(), start();
}

static void allocates(void) {
    uint64_t small, zeroed;
    OutboardAllocation found;
    OutboardStats stats;
    start();
    OK(outboard_configure(device, OUTBOARD_DEVICE, UINT64_MAX, 16 * PAGE, 16 * PAGE));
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
    CHECK(stats.in_use == 0 && stats.peak == 128 && stats.cached == 16 * PAGE && card.blocks == 1);
    OK(outboard_trim(device));
    CHECK(card.blocks == 0);

    for (size_t i = 0; i < sizeof card.memory; i++) card.memory[i] = 0xa5;
    zeroed = allocated(OUTBOARD_ZEROED, 300);
    for (int i = 0; i < 300; i++) CHECK(*on_card(zeroed + i) == 0);
}

static void allocates_in_banks(void) {
    uint64_t address;
    OutboardAllocation found;
    start();
    if (OUTBOARD_POOLS <= OUTBOARD_BANK_1) {
        CHECK(outboard_allocate(device, OUTBOARD_BANK_1, 8, 0, &address) == OUTBOARD_UNSUPPORTED);
        return;
    }
    uint64_t near = allocated(OUTBOARD_BANK_1, 100), far = allocated(OUTBOARD_DEVICE, 100);
    OK(outboard_find(device, near, &found));
    CHECK(near >= BANK_BASE && far < BANK_BASE && found.pool == OUTBOARD_BANK_1);
    CHECK(outboard_allocate(device, OUTBOARD_BANK_1, BANK_PAGES * PAGE, 0, &address) == OUTBOARD_OUT_OF_MEMORY);
    CHECK(outboard_allocate(device, OUTBOARD_BANK_2, 8, 0, &address) == OUTBOARD_UNSUPPORTED);
    OK(outboard_free(device, OUTBOARD_BANK_1, near));
    CHECK(allocated(OUTBOARD_BANK_1, BANK_PAGES * PAGE) == BANK_BASE);
}

static void queues(void) {
    uint64_t event, again;
    OutboardLease lease;
    bool done;
    start();
    uint64_t buffer = allocated(OUTBOARD_DEVICE, sizeof numbers);
    OK(outboard_lease(device, &lease));
    CHECK(outboard_copy(device, &lease, OUTBOARD_TO_DEVICE, buffer, ADDRESS(numbers), 17) == OUTBOARD_OUT_OF_BOUNDS);
    OK(outboard_copy(device, &lease, OUTBOARD_TO_DEVICE, buffer, ADDRESS(numbers), sizeof numbers));
    OK(outboard_copy(device, &lease, OUTBOARD_TO_HOST, ADDRESS(back), buffer, sizeof back));
    OK(outboard_free_after(device, &lease, OUTBOARD_DEVICE, buffer));
    OK(outboard_poll(device, &lease, &done));
    CHECK(!done && allocated(OUTBOARD_DEVICE, sizeof numbers) != buffer);
    CHECK(outboard_shut_down(device) == OUTBOARD_IN_USE);
    OK(outboard_wait(device, &lease));
    CHECK(back[3] == 4 && allocated(OUTBOARD_DEVICE, sizeof numbers) == buffer && card.yields > 0);
    OK(outboard_release(device, &lease));
    CHECK(outboard_release(device, &lease) == OUTBOARD_BAD_ARGUMENT);

    OK(outboard_take_event(device, &event));
    OK(outboard_give_event(device, event));
    OK(outboard_take_event(device, &again));
    OK(outboard_give_event(device, again));
    CHECK(again == event && card.events > 0);
}

static void maps(void) {
    uint64_t seen;
    OutboardMap map = {ADDRESS(numbers), sizeof numbers, OUTBOARD_MAP_TO};
    OK(outboard_map_enter(device, &map, 1));
    OK(outboard_translate(device, ADDRESS(&numbers[2]), &seen));
    numbers[2] = 30;
    OK(outboard_map_update(device, &map, 1));
    *on_card(seen) += 3;
    map.flags = OUTBOARD_MAP_FROM;
    OK(outboard_map_exit(device, &map, 1));
    CHECK(numbers[2] == 33 && outboard_translate(device, ADDRESS(numbers), &seen) == OUTBOARD_NOT_PRESENT);
}

static void pins_and_maps(void) {
    uint64_t seen;
    OK(init_for(0));
    CHECK(outboard_map_enter(device, NULL, 0) == OUTBOARD_STORAGE_FULL);
    start();
    OK(outboard_pin(device, ADDRESS(numbers), 8, &seen));
    CHECK(seen == ADDRESS(numbers) + WINDOW && card.locks > 0);
    CHECK(outboard_pin(device, ADDRESS(numbers) + 4, 8, &seen) == OUTBOARD_OVERLAP);
    OK(outboard_unpin(device, ADDRESS(numbers)));
    CHECK(card.locks == 0);
    maps();
    CHECK(card.lockings > 0);
}

/* The second task runs from start to end while the first waits for its upload. */
static void maps_beside_a_waiting_task(void) {
    OutboardMap map = {ADDRESS(back), sizeof back, OUTBOARD_MAP_TO};
    OK(init_for(2));
    card.other_task = maps;
    OK(outboard_map_enter(device, &map, 1));
    CHECK(numbers[2] == 33);
}

static void has_a_lock_of_its_own(void) {
    driver.lock = NULL, driver.unlock = NULL, driver.yield = NULL;
#if __GCC_ATOMIC_CHAR_LOCK_FREE == 2
    maps_beside_a_waiting_task();
#else
    CHECK(init_for(1) == OUTBOARD_NEEDS_LOCK);
#endif
#if __ARM_ARCH_PROFILE == 'M'
    uint32_t is_masked;
    __asm__ volatile("mrs %0, primask" : "=r"(is_masked));
    CHECK(!is_masked);
#endif
}

static void launches(void) {
    uint64_t program, address, len;
    OutboardKernel kernel;
    OutboardLease lease;
    start();
    CHECK(outboard_load(device, "garbage", 8, &program) == OUR_OWN_ERROR);
    CHECK(outboard_load(device, NULL, 0, &program) == OUTBOARD_BAD_SIZE);
    OK(outboard_load(device, IMAGE, sizeof IMAGE, &program));
    CHECK(outboard_kernel(device, program, "ad", &kernel) == OUTBOARD_NOT_FOUND);
    CHECK(outboard_kernel(device, program, NULL, &kernel) == OUTBOARD_BAD_ARGUMENT);
    CHECK(outboard_global(device, program, "add", &address, &len) == OUTBOARD_NOT_FOUND);
    OK(outboard_global(device, program, "version", &address, &len));
    CHECK(address == BASE - 4 && len == 4);
    OK(outboard_kernel(device, program, "add", &kernel));

    uint64_t arguments[] = {allocated(OUTBOARD_ZEROED, 4), 4, 5};
    OutboardLaunch launch = {kernel, {2, 1, 1}, {3, 1, 1}, .arguments = arguments, .argument_count = 3};
    OK(outboard_launch(device, NULL, &launch));
    CHECK(*on_card(arguments[0] + 3) == 2 * 3 * 5);
    OK(outboard_lease(device, &lease));
    OK(outboard_launch(device, &lease, &launch));
    CHECK(*on_card(arguments[0]) == 30);
    OK(outboard_release(device, &lease));
    CHECK(*on_card(arguments[0]) == 60);

#define BAD_LAUNCH(change) do { OutboardLaunch bad = launch; bad.change; \
        CHECK(outboard_launch(device, NULL, &bad) == OUTBOARD_BAD_LAUNCH); } while (0)
    BAD_LAUNCH(grid[0] = 5);
    BAD_LAUNCH(grid[2] = 0);
    BAD_LAUNCH(block[0] = 9);
    BAD_LAUNCH(shared_bytes = 1);
    BAD_LAUNCH(argument_count = 2);

    OK(outboard_unload(device, program));
    OK(outboard_load(device, IMAGE, sizeof IMAGE, &address));
    CHECK(outboard_launch(device, NULL, &launch) == OUTBOARD_STALE);
    CHECK(outboard_unload(device, program) == OUTBOARD_STALE && card.modules == 1);
    launch.kernel.program = 0;
    OK(outboard_launch(device, NULL, &launch));
    CHECK(*on_card(arguments[0]) == 90);
}

static void refuses_stale_handles(void) {
    OutboardBuffer first, second, never = {0};
    OutboardAllocation found;
    OutboardLease lease, copy;
    OutboardLoan ended, loan;
    uint64_t event;
    start();
    OK(outboard_allocate_buffer(device, OUTBOARD_DEVICE, 100, 0, &first));
    OK(outboard_free_buffer(device, &first));
    OK(outboard_allocate_buffer(device, OUTBOARD_DEVICE, 100, 0, &second));
    CHECK(second.address == first.address && outboard_free_buffer(device, &first) == OUTBOARD_STALE);
    CHECK(outboard_free_buffer(device, &never) == OUTBOARD_BAD_ARGUMENT);
    OK(outboard_find(device, second.address, &found));

    OK(outboard_lease(device, &lease));
    copy = lease;
    OK(outboard_release(device, &lease));
    OK(outboard_lease(device, &lease));
    CHECK(lease.queue == copy.queue && outboard_release(device, &copy) == OUTBOARD_STALE);
    OK(outboard_take_event(device, &event));
    OK(outboard_give_event(device, event));
    CHECK(outboard_give_event(device, event) == OUTBOARD_STALE);
    OK(outboard_borrow_event(device, &ended));
    OK(outboard_return_event(device, &ended));
    OK(outboard_borrow_event(device, &loan));
    CHECK(loan.event == ended.event && outboard_return_event(device, &ended) == OUTBOARD_STALE);
    OK(outboard_return_event(device, &loan));

    /* The lease is never released, the event never given back, and the copy is still queued. */
    OK(outboard_take_event(device, &event));
    OK(outboard_copy(device, &lease, OUTBOARD_TO_DEVICE, second.address, ADDRESS(numbers), 4));
    OK(outboard_reset(device));
    CHECK(card.queues == 0 && card.events == 0 && card.blocks == 0);
    OK(outboard_lease(device, &copy));
    CHECK(allocated(OUTBOARD_DEVICE, 100) == second.address);
    CHECK(outboard_wait(device, &lease) == OUTBOARD_STALE && outboard_free_buffer(device, &second) == OUTBOARD_STALE);
    OK(outboard_release(device, &copy));
}

/* Sends bytes up and back at odd offsets and lengths. The processor writes their neighbours on both
 * sides while the download is queued, and the device's neighbours must stay as they are. */
static void copies_odd_ranges(void) {
    static const struct { size_t host, device, len; } ranges[] = {{0, 0, 512}, {3, 3, 1}, {5, 2, 301}, {31, 64, 34}};
    uint64_t buffer = allocated(OUTBOARD_DEVICE, 1024) + 128;
    for (size_t n = 0; n < sizeof ranges / sizeof *ranges; n++) {
        uint8_t *sent = cached + ranges[n].host, *received = sent + 1024;
        uint64_t there = buffer + ranges[n].device;
        size_t len = ranges[n].len;
        OutboardLease lease;
        for (size_t i = 0; i < len; i++) sent[i] = (uint8_t)(7 * i + n + 1), received[i] = 0;
        *on_card(there - 1) = *on_card(there + len) = 0xee;
        OK(outboard_lease(device, &lease));
        OK(outboard_copy(device, &lease, OUTBOARD_TO_DEVICE, there, ADDRESS(sent), len));
        OK(outboard_copy(device, &lease, OUTBOARD_TO_HOST, ADDRESS(received), there, len));
        received[-1] = received[len] = (uint8_t)(0xc0 + n);
        OK(outboard_release(device, &lease));
        for (size_t i = 0; i < len; i++) CHECK(*on_card(there + i) == sent[i] && received[i] == (uint8_t)(7 * i + n + 1));
        CHECK(received[-1] == 0xc0 + n && received[len] == 0xc0 + n);
        CHECK(*on_card(there - 1) == 0xee && *on_card(there + len) == 0xee);
    }
}

static void maintains_the_cache(void) { add_cache(), start(), copies_odd_ranges(); }

static void keeps_to_dma_limits(void) {
    driver.max_transfer = 64, driver.transfer_alignment = 8;
    start(), copies_odd_ranges();
    CHECK(card.copies >= 2 * 512 / 64);
}

static void keeps_to_dma_limits_behind_a_cache(void) { add_cache(), keeps_to_dma_limits(); }

/* Neighbouring arrays travel in one copy, through the queue's staging buffer. */
static void stages_and_fills(void) {
    enum { ARRAYS = 4, LEN = 24 };
    OutboardMap maps[ARRAYS];
    uint64_t seen;
    add_fill_and_host_memory();
    OK(outboard_init(storage, sizeof storage, &driver, PAGE, &device));
    for (size_t i = 0; i < sizeof card.memory; i++) card.memory[i] = 0xa5;
    uint64_t zeroed = allocated(OUTBOARD_ZEROED, 300);
    CHECK(card.fills > 0 && card.copies == 0 && *on_card(zeroed + 299) == 0);

    for (size_t i = 0; i < 100 * ARRAYS; i++) cached[i] = (uint8_t)(i % 251);
    for (size_t i = 0; i < ARRAYS; i++) maps[i] = (OutboardMap){ADDRESS(cached + 100 * i), LEN, OUTBOARD_MAP_TO};
    OK(outboard_map_enter(device, maps, ARRAYS));
    CHECK(card.copies < ARRAYS);
    for (size_t i = 0; i < ARRAYS; i++) {
        OK(outboard_translate(device, maps[i].host + LEN - 1, &seen));
        CHECK(*on_card(seen) == cached[100 * i + LEN - 1]);
        *on_card(seen) = 0xff, maps[i].flags = OUTBOARD_MAP_FROM;
    }
    OK(outboard_map_exit(device, maps, ARRAYS));
    for (size_t i = 0; i < ARRAYS; i++) CHECK(cached[100 * i + LEN - 1] == 0xff && cached[100 * i] == 100 * i % 251);
}

static void stages_behind_a_cache(void) { add_cache(), stages_and_fills(); }

static void times_out(void) {
    OutboardLease lease;
    uint64_t buffer;
    add_clock(), driver.timeout_ms = 50, start();
    buffer = allocated(OUTBOARD_DEVICE, sizeof back);
    /* The clock wraps during the wait. */
    card.clock = -20u, card.is_jammed = true;
    CHECK(outboard_copy(device, NULL, OUTBOARD_TO_HOST, ADDRESS(back), buffer, 4) == OUTBOARD_TIMED_OUT);
    CHECK(card.clock >= 30 && card.clock < 40 && card.aborts > 0 && card.yields > 0);
    CHECK(outboard_allocate(device, OUTBOARD_DEVICE, 8, 0, &buffer) == OUTBOARD_DEVICE_LOST);
    OK(outboard_reset(device));

    buffer = allocated(OUTBOARD_DEVICE, sizeof back);
    OK(outboard_lease(device, &lease));
    OK(outboard_copy(device, &lease, OUTBOARD_TO_HOST, ADDRESS(back), buffer, 4));
    card.clock = 0;
    CHECK(outboard_wait_timeout(device, &lease, 5) == OUTBOARD_TIMED_OUT && card.clock >= 5 && card.clock < 15);
    OK(outboard_reset(device));
    card.is_jammed = false;
    maps();
}

static void survives_failures(void) {
    start();
    uint64_t buffer = allocated(OUTBOARD_DEVICE, sizeof back);
    card.failure = OUR_OWN_ERROR;
    CHECK(outboard_copy(device, NULL, OUTBOARD_TO_HOST, ADDRESS(back), buffer, 4) == OUR_OWN_ERROR);
    card.failure = OUTBOARD_DEVICE_LOST;
    CHECK(outboard_copy(device, NULL, OUTBOARD_TO_HOST, ADDRESS(back), buffer, 4) == OUTBOARD_DEVICE_LOST);
    card.failure = OUTBOARD_OK;
    CHECK(outboard_allocate(device, OUTBOARD_DEVICE, 8, 0, &buffer) == OUTBOARD_DEVICE_LOST);
    OK(outboard_shut_down(device));
    CHECK(card.blocks == 0 && card.queues == 0);
    allocated(OUTBOARD_DEVICE, 8);
}

static char report[8 << 10];
static size_t report_len;

static void add_to_report(void *, const char *text, size_t len) {
    for (size_t i = 0; i < len && report_len < sizeof report - 1; i++) report[report_len++] = text[i];
    report[report_len] = 0;
}

static bool report_has(const char *text) {
    for (size_t start = 0; start < report_len; start++) {
        size_t same = 0;
        while (text[same] && text[same] == report[start + same]) same++;
        if (!text[same]) return true;
    }
    return false;
}

static uint32_t ticking_clock(void *) { return card.clock++ / 16; }

static OutboardStatus run_suite(OutboardTest *test) {
    *test = (OutboardTest){cached, TEST_BYTES, ticking_clock, .write = add_to_report};
    report_len = 0;
    return outboard_test_driver(&driver, test);
}

static void passes_the_driver_suite(void) {
    OutboardTest test;
    add_fill_and_host_memory();
    for (int is_awkward = 0; is_awkward <= 1; is_awkward++) {
        if (is_awkward) add_cache(), driver.max_transfer = 1024, driver.transfer_alignment = 8;
        if (run_suite(&test) != OUTBOARD_OK) say(report);
        CHECK(test.failed == 0 && test.passed >= 20 && report_has(": passed\n") && report_has(": skipped: "));
    }
}

static OutboardStatus do_nothing(void *, uint64_t, uint64_t) { return OUTBOARD_OK; }

static void fails_the_driver_suite(void) {
    OutboardTest test;
    card.drops_last_byte = true;
    CHECK(run_suite(&test) == OUTBOARD_TEST_FAILED && test.failed > 0 && report_has(", from byte "));
    reset_card(), add_cache(), driver.invalidate = do_nothing;
    CHECK(run_suite(&test) == OUTBOARD_TEST_FAILED && report_has(": FAILED at "));
}

/* The stack is painted before a test. What is no longer painted afterwards has been used. */
#if __STDC_HOSTED__
static void paint_stack(void) {}
static size_t stack_used(void) { return 0; }
#else
extern volatile uint8_t stack_bottom[], stack_top[];
enum { PAINT = 0xcd };

static void paint_stack(void) {
    uintptr_t below_this_frame = (uintptr_t)__builtin_frame_address(0) - 256;
    for (volatile uint8_t *at = stack_bottom; (uintptr_t)at < below_this_frame; at++) *at = PAINT;
}

static size_t stack_used(void) {
    volatile uint8_t *at = stack_bottom;
    while (*at == PAINT) at++;
    return (uintptr_t)stack_top - (uintptr_t)at;
}
#endif

static void run(void (*test)(void), size_t stack_bytes) {
    for (int i = 0; i < 4; i++) numbers[i] = i + 1, back[i] = 0;
    reset_card(), device = NULL;
    paint_stack();
    test();
    if (device) OK(outboard_shut_down(device));
    CHECK(stack_used() <= stack_bytes);
    CHECK(card.blocks == 0 && card.queues == 0 && card.events == 0 && card.locks == 0 && card.modules == 0);
}

int main(void) {
    static void (*const tests[])(void) = {
        refuses_bad_tables, allocates, allocates_in_banks, queues, pins_and_maps, launches,
        refuses_stale_handles, maintains_the_cache, keeps_to_dma_limits, keeps_to_dma_limits_behind_a_cache,
        stages_and_fills, stages_behind_a_cache, times_out, survives_failures,
    };
    for (size_t test = 0; test < sizeof tests / sizeof *tests; test++) run(tests[test], 4 << 10);
    /* In these, two tasks share the one stack. */
    run(maps_beside_a_waiting_task, 8 << 10);
    run(has_a_lock_of_its_own, 8 << 10);
    run(passes_the_driver_suite, 6 << 10);
    run(fails_the_driver_suite, 6 << 10);
    return 0;
}
