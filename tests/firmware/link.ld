/* FLASH and RAM come by --defsym. Code and constants are kept apart so that `size -A` shows each. */
ENTRY(reset)
MEMORY {
  flash (rx) : ORIGIN = FLASH, LENGTH = FLASH_BYTES
  ram (rw) : ORIGIN = RAM, LENGTH = 512K
}
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) } > flash
  .rodata : { *(.rodata* .srodata*) } > flash
  .ARM.exidx : { *(.ARM.exidx*) } > flash
  .data : ALIGN(4) { data_start = .; *(.data* .sdata*) . = ALIGN(4); data_end = .; } > ram AT > flash
  data_in_flash = LOADADDR(.data);
  .bss : { bss_start = .; *(.bss* .sbss* COMMON) . = ALIGN(4); bss_end = .; } > ram
  stack_top = ORIGIN(ram) + LENGTH(ram);
  stack_limit = stack_top - 32K;
  ASSERT(bss_end <= stack_limit, "no room for the stack")
}
