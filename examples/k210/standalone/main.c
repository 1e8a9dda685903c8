/* Runs a kmodel on a K210 with the Kendryte standalone SDK, and compares the board's outputs with the simulator's.
 * README.md says how to make the three files that are built in. */
#include <dmac.h>
#include <kpu.h>
#include <math.h>
#include <plic.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sysctl.h>
#include <uarths.h>

/* The KPU reads its tables straight from the kmodel, which must therefore lie at a multiple of 256. */
#define EMBED(name, file)                                                                                      \
  __asm__(".pushsection .data\n.balign 256\n" #name ":\n.incbin \"" file "\"\n" #name "_end:\n.popsection\n"); \
  extern const uint8_t name[], name##_end[]

EMBED(model, "model.kmodel");
EMBED(input, "input.bin");
EMBED(expected, "expected.bin");

/* Of an output's largest value. Integer layers should agree exactly, but the SDK's floats use fused multiply-adds. */
#define TOLERANCE 1e-4F

static volatile int finished;

static void on_finished(void* unused) {
  (void)unused;
  finished = 1;
}

static float float_at(const uint8_t* bytes, size_t index) {
  float value;
  memcpy(&value, bytes + index * sizeof(value), sizeof(value));
  return value;
}

/* The SDK's fast-math would optimise a test for NaN away, so this looks at the exponent. */
static int is_finite(const uint8_t* bytes, size_t index) {
  uint32_t bits;
  memcpy(&bits, bytes + index * sizeof(bits), sizeof(bits));
  return (bits >> 23 & 0xFF) != 0xFF;
}

static size_t count_differences(const uint8_t* board, const uint8_t* simulated, size_t count) {
  float largest = 0;
  for (size_t i = 0; i < count; ++i) largest = fmaxf(largest, fabsf(float_at(simulated, i)));
  size_t differences = 0;
  for (size_t i = 0; i < count; ++i) {
    if (is_finite(board, i) && fabsf(float_at(board, i) - float_at(simulated, i)) <= TOLERANCE * largest) continue;
    if (differences++ == 0) {
      printf("element %lu is %f, but the simulator gave %f\n", (unsigned long)i, float_at(board, i),
             float_at(simulated, i));
    }
  }
  return differences;
}

static int self_test(kpu_model_context_t* context) {
  const uint8_t* simulated = expected;
  size_t differences = 0;
  uint8_t* output;
  size_t bytes;
  for (uint32_t index = 0; kpu_get_output(context, index, &output, &bytes) == 0; ++index) {
    if (bytes > (size_t)(expected_end - simulated)) break;
    const int is_exact = memcmp(output, simulated, bytes) == 0; /* As an output of bytes should be. */
    const size_t different = is_exact ? 0 : count_differences(output, simulated, bytes / sizeof(float));
    printf("output %u: %lu of %lu values differ\n", (unsigned)index, (unsigned long)different,
           (unsigned long)(bytes / sizeof(float)));
    differences += different;
    simulated += bytes;
  }
  if (simulated != expected_end) printf("expected.bin is not for this kmodel\n");
  return differences == 0 && simulated == expected_end;
}

int main(void) {
  /* The CPU runs at half of PLL0, and the KPU at PLL1: both at the 400 MHz that Kiln's estimates assume. */
  sysctl_pll_set_freq(SYSCTL_PLL0, 800000000UL);
  sysctl_pll_set_freq(SYSCTL_PLL1, 400000000UL);
  sysctl_clock_enable(SYSCTL_CLOCK_AI);
  uarths_init();
  plic_init();
  dmac_init();
  sysctl_enable_irq();

  static kpu_model_context_t context;
  if (kpu_load_kmodel(&context, model) != 0) {
    printf("FAIL: the SDK does not load this kmodel, or has no memory for it\n");
    return 1;
  }
  const uint64_t start = sysctl_get_time_us();
  if (kpu_run_kmodel(&context, input, DMAC_CHANNEL5, on_finished, NULL) != 0) {
    printf("FAIL: the SDK does not run this kmodel\n");
    return 1;
  }
  /* A v4 runtime that lacks an opcode stops without a word. */
  while (!finished && sysctl_get_time_us() - start < 60000000) continue;
  printf("%s after %lu us\n", finished ? "finished" : "gave up", (unsigned long)(sysctl_get_time_us() - start));

  const int passed = finished && self_test(&context);
  printf("%s\n", passed ? "PASS" : "FAIL");
  kpu_model_free(&context);
  return passed ? 0 : 1;
}
