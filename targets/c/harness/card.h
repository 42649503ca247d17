/* A simulated device that is as awkward as the contract allows, and its driver. Work runs only when
 * it is polled. The driver ends the program if it is called under the lock or beyond a limit. */
#include "outboard_firmware.h"

#define ADDRESS(pointer) ((uint64_t)(uintptr_t)(pointer))

enum { PAGE = 4096, PAGES = 64, BANK_PAGES = 8, HOST_PAGES = 8, LINE = 32, OUR_OWN_ERROR = 77 };
enum { ALL_PAGES = PAGES + BANK_PAGES + HOST_PAGES, TEST_BYTES = 32 << 10, CACHED_BYTES = TEST_BYTES + HOST_PAGES * PAGE };
enum { QUEUES = 4, EVENTS = 16, SLOTS = 16 };
/* Where the device sees bank 0, with bank 1 behind it, and how far up it sees locked pages. */
static const uint64_t BASE = 0x500000000, BANK_BASE = BASE + PAGES * PAGE, WINDOW = 0x7000000000;

/* Its one program. The kernel `add` takes an address, a length and an amount to add to each byte,
 * and the variable `version` has 4 bytes. */
static const char IMAGE[] = "program";

struct card {
    uint8_t memory[(PAGES + BANK_PAGES) * PAGE];
    /* For each page, of the banks and then of the host, the address of the block that it is in, or 0. */
    uint64_t owners[ALL_PAGES];
    struct ring {
        bool exists;
        unsigned queued, run;
        struct command {
            enum { COPY, FILL, ADD } kind;
            uint8_t *to, *from;
            size_t len;
            uint8_t pattern[4];
        } commands[SLOTS];
    } rings[QUEUES];
    bool has_event[EVENTS];
    /* How many of each exist. */
    int blocks, queues, locks, events, modules;
    unsigned copies, fills, yields, aborts, lockings;
    uint32_t clock;
    bool is_locked;

    /* What goes wrong. */
    OutboardStatus failure;
    bool is_jammed, drops_last_byte;
    /* The next yield, or else the next query, calls this once, as if another task ran then. */
    void (*other_task)(void);
};

extern struct card card;

/* The table. Tests change it before `outboard_init`, and the driver keeps to its limits. */
extern OutboardDriver driver;

/* Host memory as the processor sees it through its cache. While the table has a `cache_line`, the
 * device sees another copy, which only `clean` and `invalidate` bring into line. Tests have the
 * first TEST_BYTES, and the driver allocates from the rest. */
extern uint8_t cached[CACHED_BYTES];

/* Clears the card, and gives the table all that it has but the limits and what these functions add. */
void reset_card(void);
void add_cache(void);
void add_clock(void);
void add_fill_and_host_memory(void);

uint32_t card_milliseconds(void *context);
uint8_t *on_card(uint64_t address);
