ENTRY(reset)
SECTIONS {
  .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
  stack_bottom = 0x20000000;
  stack_top = stack_bottom + 16K;
  .data stack_top : { *(.data*) }
  .bss : { *(.bss*) }
  /DISCARD/ : { *(.ARM.exidx*) }
}
