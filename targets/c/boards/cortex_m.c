/* A Cortex-M under QEMU, which loads the data and zeroes the rest. */
#include "board.h"

#include <stdint.h>

enum { WRITE_STRING = 0x04, EXIT = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023 };

int main(void);
extern char stack_top[];

static void semihost(uintptr_t operation, uintptr_t argument) {
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void say(const char *text) { semihost(WRITE_STRING, (uintptr_t)text); }

void finish(int status) {
    for (;;) semihost(EXIT, status == 0 ? SUCCESS : FAILURE);
}

void reset(void) {
#ifdef __ARM_FP
    /* Turns the FPU on. */
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20;
#endif
    finish(main());
}

static void fault(void) {
    say("the processor faulted\n");
    finish(1);
}

/* A program defines those that it uses. The last is the first timer of the MPS2 boards. */
#define HANDLER(name) void name(void) __attribute__((weak, alias("fault")))
HANDLER(SVC_Handler);
HANDLER(PendSV_Handler);
HANDLER(SysTick_Handler);
HANDLER(TIMER0_Handler);

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[24])(void);
} vectors = {
    stack_top,
    {reset, fault, fault, [10] = SVC_Handler, [13] = PendSV_Handler, SysTick_Handler, [23] = TIMER0_Handler},
};
