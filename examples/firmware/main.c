/* Checks the model as it starts, and prints the time of each step. */
#include <stdint.h>
#include <stdio.h>

#include "fashion.h"

static FASHION_DEFINE_ARENA(arena);

/* SysTick counts down, in 24 bits. */
static volatile struct {
  uint32_t control, reload, value;
}* const kTimer = (volatile void*)0xE000E010;

void time_step(int step, const char* name, int is_done) {
  static uint32_t started;
  const uint32_t now = kTimer->value;
  if (is_done) printf("%2d %8lu ticks  %s\n", step, (unsigned long)((started - now) & 0xFFFFFF), name);
  started = kTimer->value;
}

int main(void) {
  kTimer->reload = 0xFFFFFF;
  kTimer->control = 5; /* On, at the processor's clock. */
  const int status = fashion_self_test(arena);
  printf("the self-test %s\n", status == FASHION_OK ? "passed" : "failed");
  return status;
}
