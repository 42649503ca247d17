ENTRY(reset)
SECTIONS {
  .text 0x80100000 : { *(.text*) *(.rodata* .srodata*) }
  .data : { *(.data* .sdata*) }
  .bss : { *(.bss* .sbss*) }
  stack_bottom = 0x80000000;
  stack_top = stack_bottom + 16K;
  /DISCARD/ : { *(.eh_frame*) }
}
