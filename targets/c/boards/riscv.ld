ENTRY(reset)
SECTIONS {
  .text 0x80100000 : { *(.text*) *(.rodata* .srodata*) }
  .data : { *(.data* .sdata*) }
  .bss : { *(.bss* .sbss*) }
  /* The stack lies at the bottom of RAM, so that a call that needs more than this faults. */
  stack_top = 0x80000000 + 4K;
  /DISCARD/ : { *(.eh_frame*) }
}
