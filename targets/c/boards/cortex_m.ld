ENTRY(reset)
SECTIONS {
  .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
  /* The stack lies at the bottom of RAM, so that a call that needs more than this faults. */
  stack_top = 0x20000000 + 4K;
  .data stack_top : { *(.data*) }
  .bss : { *(.bss*) }
  /DISCARD/ : { *(.ARM.exidx*) }
}
