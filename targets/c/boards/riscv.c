/* QEMU's RISC-V `virt`, in machine mode. QEMU loads the data and zeroes the rest. */
#include "board.h"

#include <stdint.h>

#define UART ((volatile uint8_t *)0x10000000)
#define POWER ((volatile uint32_t *)0x100000)
enum { SUCCESS = 0x5555, FAILURE = 0x13333 };

void say(const char *text) {
    while (*text) *UART = (uint8_t)*text++;
}

void finish(int status) {
    for (;;) *POWER = status == 0 ? SUCCESS : FAILURE;
}

__attribute__((aligned(4), used)) static void fault(void) {
    say("the processor faulted\n");
    finish(1);
}

__attribute__((naked)) void reset(void) {
    __asm__("la sp, stack_top; la t0, fault; csrw mtvec, t0; call main; call finish");
}
