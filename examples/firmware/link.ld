/* A small part of the MPS2 AN386 board's memory, so that a model which would not fit a microcontroller fails to link. */
MEMORY {
  flash (rx) : ORIGIN = 0x00000000, LENGTH = 512K
  ram (rw) : ORIGIN = 0x20000000, LENGTH = 64K
}

SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) KEEP(*(.init)) KEEP(*(.fini)) *(.rodata*) } > flash
  .weights : { *(.weights) } > flash
  .ARM.exidx : { *(.ARM.exidx*) } > flash
  .init_array : { __init_array_start = .; KEEP(*(.init_array*)) __init_array_end = .; } > flash
  .fini_array : { __fini_array_start = .; KEEP(*(.fini_array*)) __fini_array_end = .; } > flash
  .fast_code : { fast_code_start = .; *(.fast_code) . = ALIGN(4); fast_code_end = .; } > ram AT > flash
  fast_code_in_flash = LOADADDR(.fast_code);
  .data : { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > ram AT > flash
  data_in_flash = LOADADDR(.data);
  .bss : { __bss_start__ = .; *(.bss*) *(COMMON) __bss_end__ = .; } > ram
  .arena (NOLOAD) : { *(.arena) } > ram
  end = .;
  __end__ = .;
  stack_top = ORIGIN(ram) + LENGTH(ram);
}
