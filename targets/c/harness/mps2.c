/* What the harness needs on QEMU's mps2-an386. QEMU loads the data and zeroes the rest. */
#include <stdint.h>

enum { WRITE_STRING = 0x04, EXIT = 0x18, SUCCESS = 0x20026, FAILURE = 0x20023 };

int main(void);
extern char stack_top[];

static void semihost(uintptr_t operation, uintptr_t argument) {
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void say(const char *text) { semihost(WRITE_STRING, (uintptr_t)text); }

void reset(void) {
    /* Turns the FPU on. */
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20;
    semihost(EXIT, main() == 0 ? SUCCESS : FAILURE);
}

static void fault(void) { semihost(EXIT, FAILURE); }

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {reset, fault, fault}};
