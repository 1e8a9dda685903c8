/* Start-up and an instruction counter for QEMU's 32-bit "virt" board. minstret is exact with -icount shift=0. */
#include "board.h"

static unsigned long first;

__asm__(".section .vectors, \"ax\"\n .globl reset\nreset: la sp, stack_top\n j start\n .text");

long semihost(long operation, const void* argument) {
  register long a0 __asm__("a0") = operation;
  register const void* a1 __asm__("a1") = argument;
  __asm__ volatile(
      ".balign 16\n .option push\n .option norvc\n slli x0, x0, 0x1f\n ebreak\n srai x0, x0, 7\n .option pop"
      : "+r"(a0)
      : "r"(a1)
      : "memory");
  return a0;
}

static unsigned long Retired(void) {
  unsigned long count;
  __asm__ volatile(".option push\n .option arch, +zicsr\n csrr %0, minstret\n .option pop" : "=r"(count));
  return count;
}

void counter_start(void) { first = Retired(); }
unsigned long long counter_instructions(void) { return Retired() - first; }
void known_loop(unsigned turns) { __asm__ volatile("1: addi %0, %0, -1\n bnez %0, 1b" : "+r"(turns)); }
