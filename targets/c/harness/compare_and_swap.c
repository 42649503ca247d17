/* Runs the first instruction of a compare-and-swap, which must fault on a processor that has none. */
#include "board.h"

#include <stdint.h>

int main(void) {
    static uint32_t word;
#ifdef __riscv
    register uint32_t *a0 __asm__("a0") = &word;
    __asm__ volatile(".4byte 0x1005252f" : "+r"(a0)); /* lr.w a0, (a0) */
#else
    register uint32_t *r0 __asm__("r0") = &word;
    __asm__ volatile(".2byte 0xe850, 0x0f00" : "+r"(r0)); /* ldrex r0, [r0] */
#endif
    say("it has compare-and-swap\n");
    return 0;
}
