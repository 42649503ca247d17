#include "accelerator.h"

#include "FreeRTOS.h"
#include "semphr.h"
#include "task.h"

#include <string.h>

enum { MEMORY = 64 << 10, PAGE = 1 << 10, PAGES = MEMORY / PAGE, RINGS = 4, SLOTS = 8, ADD = 1 };

const char accelerator_image[4] = "ADD";

/* The hardware. Its memory is a part of RAM, so that a device address is also a pointer. */

static _Alignas(PAGE) uint8_t memory[MEMORY];

struct command {
    bool is_kernel;
    uintptr_t to, from;
    size_t len;
};

static struct ring {
    bool is_taken;
    struct command commands[SLOTS];
    volatile unsigned queued, completed;
    SemaphoreHandle_t progress;
    StaticSemaphore_t progress_storage;
} rings[RINGS];

#define TIMER ((volatile uint32_t *)0x40000000)
enum { CONTROL, VALUE, RELOAD, CLEAR, TIMER_IRQ = 8 };

/* Runs one command of each ring, and wakes the task that waits for it. */
void TIMER0_Handler(void) {
    BaseType_t has_woken = pdFALSE;
    TIMER[CLEAR] = 1;
    for (struct ring *ring = rings; ring < rings + RINGS; ring++) {
        if (ring->completed == ring->queued) continue;
        struct command command = ring->commands[ring->completed % SLOTS];
        if (command.is_kernel) {
            for (size_t i = 0; i < command.len; i++) ((uint32_t *)command.to)[i] += ((uint32_t *)command.from)[i];
        } else {
            memcpy((void *)command.to, (void *)command.from, command.len);
        }
        ring->completed++;
        xSemaphoreGiveFromISR(ring->progress, &has_woken);
    }
    portYIELD_FROM_ISR(has_woken);
}

/* The driver. Outboard calls it from any task and holds no lock meanwhile, so it guards what its
 * queues share. Only one task at a time gives work to a queue. */

/* For each page, the address of the block that it is in, or 0. */
static uintptr_t owners[PAGES];

static OutboardStatus allocate(void *context, uint32_t kind, uint64_t size, uint64_t *address) {
    if (size > MEMORY) return OUTBOARD_OUT_OF_MEMORY;
    size_t wanted = ((size_t)size + PAGE - 1) / PAGE, run = 0, end = 0;
    taskENTER_CRITICAL();
    while (run < wanted && end < PAGES) run = owners[end++] ? 0 : run + 1;
    if (run == wanted) {
        *address = (uintptr_t)&memory[(end - run) * PAGE];
        for (size_t page = end - run; page < end; page++) owners[page] = (uintptr_t)*address;
    }
    taskEXIT_CRITICAL();
    return run == wanted ? OUTBOARD_OK : OUTBOARD_OUT_OF_MEMORY;
}

static OutboardStatus free_block(void *context, uint32_t kind, uint64_t address) {
    taskENTER_CRITICAL();
    for (size_t page = 0; page < PAGES; page++) {
        if (owners[page] == address) owners[page] = 0;
    }
    taskEXIT_CRITICAL();
    return OUTBOARD_OK;
}

static OutboardStatus create_queue(void *context, uint64_t *queue) {
    size_t index = 0;
    taskENTER_CRITICAL();
    while (index < RINGS && rings[index].is_taken) index++;
    if (index < RINGS) rings[index].is_taken = true;
    taskEXIT_CRITICAL();
    *queue = index;
    return index < RINGS ? OUTBOARD_OK : OUTBOARD_OUT_OF_MEMORY;
}

static OutboardStatus destroy_queue(void *context, uint64_t queue) {
    rings[queue].is_taken = false;
    return OUTBOARD_OK;
}

/* Sleeps until the ring holds at most `most` commands. Two tasks may wait for one ring, and the
 * interrupt wakes only one of them, so each looks again after a tick. */
static void sleep_until(struct ring *ring, unsigned most) {
    while (ring->queued - ring->completed > most) xSemaphoreTake(ring->progress, 1);
}

static OutboardStatus submit(struct ring *ring, struct command command) {
    sleep_until(ring, SLOTS - 1);
    ring->commands[ring->queued % SLOTS] = command;
    portMEMORY_BARRIER();
    ring->queued++;
    return OUTBOARD_OK;
}

static OutboardStatus copy(void *context, uint64_t queue, uint32_t direction, uint64_t to, uint64_t from,
                           uint64_t len) {
    return submit(&rings[queue], (struct command){false, (uintptr_t)to, (uintptr_t)from, (size_t)len});
}

static OutboardStatus query(void *context, uint64_t queue, bool *done) {
    *done = rings[queue].completed == rings[queue].queued;
    return OUTBOARD_OK;
}

static OutboardStatus wait(void *context, uint64_t queue) {
    sleep_until(&rings[queue], 0);
    return OUTBOARD_OK;
}

static OutboardStatus load(void *context, const void *image, size_t len, uint64_t *module) {
    *module = 1;
    bool is_ours = len == sizeof accelerator_image && memcmp(image, accelerator_image, len) == 0;
    return is_ours ? OUTBOARD_OK : OUTBOARD_BAD_ARGUMENT;
}

static OutboardStatus unload(void *context, uint64_t module) { return OUTBOARD_OK; }

static OutboardStatus find_kernel(void *context, uint64_t module, const char *name, OutboardKernel *kernel) {
    if (strlen(name) != 3 || memcmp(name, "add", 3) != 0) return OUTBOARD_NOT_FOUND;
    *kernel = (OutboardKernel){.handle = ADD, .max_threads = 1, .parameters = 3};
    return OUTBOARD_OK;
}

static OutboardStatus launch(void *context, uint64_t queue, const OutboardLaunch *launch) {
    const uint64_t *words = launch->arguments;
    return submit(&rings[queue], (struct command){true, (uintptr_t)words[0], (uintptr_t)words[1], (size_t)words[2]});
}

OutboardDriver accelerator_driver(void) {
    for (struct ring *ring = rings; ring < rings + RINGS; ring++) {
        ring->progress = xSemaphoreCreateBinaryStatic(&ring->progress_storage);
    }
    /* Every 37 microseconds, so that it drifts against the kernel's tick. Its priority is low
     * enough for it to call FreeRTOS. */
    TIMER[RELOAD] = 37 * (configCPU_CLOCK_HZ / 1000000);
    TIMER[CONTROL] = 0x9;
    ((volatile uint8_t *)0xe000e400)[TIMER_IRQ] = 0x80;
    *(volatile uint32_t *)0xe000e100 = 1 << TIMER_IRQ;
    return (OutboardDriver){
        .memory = MEMORY, .alignment = PAGE, .page_size = PAGE, .is_coherent = true,
        .allocate = allocate, .free = free_block, .create_queue = create_queue, .destroy_queue = destroy_queue,
        .copy = copy, .query = query, .wait = wait,
        .load = load, .unload = unload, .kernel = find_kernel, .launch = launch,
    };
}
