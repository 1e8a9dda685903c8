/* The least that a Cortex-M4 needs before newlib's own start-up code. Output goes to the debugger, by semihosting. */
#include <stdint.h>

extern uint32_t stack_top[], data_in_flash[], data_start[], data_end[], fast_code_in_flash[], fast_code_start[],
    fast_code_end[];
void _start(void); /* NOLINT(bugprone-reserved-identifier): it is newlib's. */

static void Reset(void) {
  volatile uint32_t* const coprocessor_access = (volatile uint32_t*)0xE000ED88;
  *coprocessor_access |= 0xFU << 20; /* Turns the floating-point unit on. */
  __asm__ volatile("dsb\n isb");
  for (int i = 0; data_start + i < data_end; ++i) data_start[i] = data_in_flash[i];
  for (int i = 0; fast_code_start + i < fast_code_end; ++i) fast_code_start[i] = fast_code_in_flash[i];
  __asm__ volatile("dsb\n isb");
  _start();
}

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t* stack;
  void (*reset)(void);
} vectors = {stack_top, Reset};
