/* Two FreeRTOS tasks of different priority share one device. Each maps an array of its own and a
 * table that both use, runs a kernel on them, and copies the result back. The urgent task wakes
 * every few ticks, and so preempts the other at every point of that work.
 *
 * With SPINNING defined, a task that must wait for the other spins instead of sleeping, as it would
 * on a spin lock that is held across waits. That hangs, which shows that the tasks do meet. */
#include "accelerator.h"
#include "board.h"

#include "FreeRTOS.h"
#include "semphr.h"
#include "task.h"

#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))

enum { WORDS = 64, ROUNDS = 300, STACK_WORDS = 1536, PATIENCE_TICKS = 100 };

/* The port to FreeRTOS is these three functions. The mutex has priority inheritance. */

static SemaphoreHandle_t mutex;
static unsigned yields;

static size_t lock(void *context) { return xSemaphoreTake(mutex, portMAX_DELAY); }

static void unlock(void *context, size_t state) { xSemaphoreGive(mutex); }

/* taskYIELD would not do: it never lets a task of lower priority run. */
static void yield(void *context) {
    yields++;
#ifndef SPINNING
    vTaskDelay(1);
#endif
}

/* The application. */

static OutboardDevice *device;
static OutboardKernel add;
static uint32_t table[WORDS];

struct worker {
    uint32_t sums[WORDS];
    volatile uint32_t rounds;
    volatile bool is_mapping;
    StaticTask_t task;
    StackType_t stack[STACK_WORDS];
};

static struct worker background, urgent;
static volatile bool should_stop, has_stopped;

static void add_table(struct worker *worker) {
    OutboardMap maps[] = {
        {ADDRESS(worker->sums), sizeof worker->sums, OUTBOARD_MAP_TO | OUTBOARD_MAP_FROM},
        {ADDRESS(table), sizeof table, OUTBOARD_MAP_TO},
    };
    worker->is_mapping = true;
    OK(outboard_map_enter(device, maps, 2));
    worker->is_mapping = false;

    uint64_t arguments[] = {0, 0, WORDS};
    OK(outboard_translate(device, maps[0].host, &arguments[0]));
    OK(outboard_translate(device, maps[1].host, &arguments[1]));
    OutboardLaunch launch = {
        .kernel = add, .grid = {1, 1, 1}, .block = {1, 1, 1}, .arguments = arguments, .argument_count = 3,
    };
    OK(outboard_launch(device, NULL, &launch));
    OK(outboard_map_exit(device, maps, 2));

    worker->rounds++;
    for (int i = 0; i < WORDS; i++) CHECK(worker->sums[i] == worker->rounds * table[i]);
}

static void run_background(void *unused) {
    while (!should_stop) add_table(&background);
    has_stopped = true;
    vTaskDelay(portMAX_DELAY);
}

static uint32_t milliseconds(void *context) { return pdTICKS_TO_MS(xTaskGetTickCount()); }

/* A port does this once, before it trusts its driver. Give the test a `write` to see each check. */
static void test_driver(const OutboardDriver *driver) {
    static uint8_t memory[16 << 10];
    OutboardTest test = {.memory = memory, .size = sizeof memory, .milliseconds = milliseconds};
    OK(outboard_test_driver(driver, &test));
    CHECK(test.passed > 0);
}

static void run_urgent(void *unused) {
    static uint64_t storage[(80 << 10) / 8];
    static StaticSemaphore_t mutex_storage;
    mutex = xSemaphoreCreateMutexStatic(&mutex_storage);
    OutboardDriver driver = accelerator_driver();
    driver.lock = lock, driver.unlock = unlock, driver.yield = yield;
    test_driver(&driver);
    yields = 0;
    CHECK(outboard_storage_size_for(2) <= sizeof storage);
    OK(outboard_init(storage, outboard_storage_size_for(2), &driver, 0, &device));

    uint64_t program;
    OK(outboard_load(device, accelerator_image, sizeof accelerator_image, &program));
    OK(outboard_kernel(device, program, "add", &add));
    for (int i = 0; i < WORDS; i++) table[i] = i * i + 1;
    xTaskCreateStatic(run_background, "background", STACK_WORDS, NULL, 1, background.stack, &background.task);

    unsigned meetings = 0;
    while (urgent.rounds < ROUNDS) {
        vTaskDelay(1 + urgent.rounds % 3);
        meetings += background.is_mapping;
        add_table(&urgent);
    }
    should_stop = true;
    while (!has_stopped) vTaskDelay(1);

    CHECK(meetings > ROUNDS / 10 && yields > 0 && background.rounds > ROUNDS / 10);
    OK(outboard_unload(device, program));
    OK(outboard_shut_down(device));
    say("both tasks finished with the right sums\n");
    finish(0);
}

int main(void) {
    xTaskCreateStatic(run_urgent, "urgent", STACK_WORDS, NULL, 2, urgent.stack, &urgent.task);
    vTaskStartScheduler();
    return 1;
}

/* A watchdog, which ends the program if the urgent task gets nowhere with the device. */
void vApplicationTickHook(void) {
    static uint32_t seen, ticks;
    ticks = device && seen == urgent.rounds ? ticks + 1 : 0;
    seen = urgent.rounds;
    if (ticks > PATIENCE_TICKS) {
        say("the tasks hang\n");
        finish(1);
    }
}

void vApplicationIdleHook(void) { __asm__ volatile("wfi"); }

void vApplicationStackOverflowHook(TaskHandle_t task, char *name) { CHECK(!"a stack overflowed"); }
