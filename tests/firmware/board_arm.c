/* Start-up and an instruction counter for QEMU's MPS2 and MPS3. With -icount shift=0 an instruction takes 1 ns. */
#include <stdint.h>

#include "board.h"

#define REGISTER(address) (*(volatile uint32_t*)(address))
#define TICK_CONTROL REGISTER(0xE000E010)
#define TICK_RELOAD REGISTER(0xE000E014)
#define TICK_VALUE REGISTER(0xE000E018)
#define PERIOD 0x1000000

extern uint32_t stack_top[];
static volatile uint32_t wraps;

long semihost(long operation, const void* argument) {
  register long r0 __asm__("r0") = operation;
  register const void* r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
  return r0;
}

void counter_start(void) {
  TICK_CONTROL = 0;
  wraps = 0;
  TICK_RELOAD = PERIOD - 1;
  TICK_VALUE = 0;
  TICK_CONTROL = 7;
}

unsigned long long counter_instructions(void) {
  const uint32_t ticks = wraps * PERIOD + (PERIOD - TICK_VALUE) % PERIOD;
  TICK_CONTROL = 0;
  return (unsigned long long)ticks * (4000 / CLOCK_MHZ) / 4;
}

void known_loop(unsigned turns) { __asm__ volatile(".syntax unified\n1: subs %0, #1\n bne 1b" : "+l"(turns) : : "cc"); }

static void Tick(void) { ++wraps; }

static void Fault(void) { finish("fault"); }

void reset(void) {
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
  REGISTER(0xE000ED88) |= 0xFu << 20;
#endif
#if __ARM_ARCH == 6 || defined(TRAP_UNALIGNED)
  REGISTER(0xE000ED14) |= 8; /* Unaligned accesses fault, as on the M0+, whose code runs on an M3 board here. */
#endif
#if defined(__ARM_FEATURE_MVE)
  REGISTER(0xE000ED14) |= 1u << 19; /* Low-overhead loops. */
#endif
  __asm__ volatile("dsb\n isb");
  start();
}

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t* stack;
  void (*handlers[15])(void);
} vectors = {stack_top, {reset, Fault, Fault, Fault, Fault, Fault, Fault, [14] = Tick}};
