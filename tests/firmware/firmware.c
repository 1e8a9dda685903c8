/* Runs net.cpp on each sample of input.bin, into output.bin, by semihosting. It prints the first run's instructions and
 * the deepest stack. INPUT_SIZES and OUTPUT_SIZES list the tensors' bytes. With NO_MODEL it is the baseline for size.
 */
#include <stdint.h>

#include "board.h"
#include "net.h"

#define PAINT 0xC5A7E3D1U
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum { kOpen = 1, kPrint = 4, kWrite = 5, kRead = 6, kExit = 0x18, kReadBinary = 1, kWriteBinary = 5 };
enum { kFailed = 0x20023, kSucceeded = 0x20026, kGuardWords = 64 };

extern uint32_t stack_limit[], data_in_flash[], data_start[], data_end[], bss_start[], bss_end[];
static const long kInputSizes[] = {INPUT_SIZES}, kOutputSizes[] = {OUTPUT_SIZES};
static uint8_t tensors[TENSOR_BYTES] __attribute__((aligned(4)));
static struct {
  volatile uint32_t before[kGuardWords];
  NET_DEFINE_ARENA(arena);
  volatile uint32_t after[kGuardWords];
} memory;

static void Print(const char* name, unsigned long value) {
  char digits[16], *at = digits + sizeof digits;
  *--at = 0;
  *--at = ' ';
  do *--at = (char)('0' + value % 10);
  while (value /= 10);
  semihost(kPrint, name);
  semihost(kPrint, at);
}

void finish(const char* error) {
  semihost(kPrint, error ? error : "");
  for (;;) semihost(kExit, (void*)(error ? kFailed : kSucceeded));
}

static long FileCall(long operation, long a, const void* b, long c) {
  const long arguments[] = {a, (long)b, c};
  return semihost(operation, arguments);
}

static inline __attribute__((always_inline)) uint32_t* PaintStack(void) {
  uint32_t* top;
#ifdef __riscv
  __asm__ volatile("mv %0, sp" : "=r"(top));
#else
  __asm__ volatile("mov %0, sp" : "=r"(top));
#endif
  for (volatile uint32_t* at = stack_limit; at < top; ++at) *at = PAINT;
  return top;
}

static inline __attribute__((always_inline)) unsigned long StackUsed(const uint32_t* top) {
  const volatile uint32_t* at = stack_limit;
  while (at < top && *at == PAINT) ++at;
  return (unsigned long)(top - at) * 4;
}

static int Run(const void* const* inputs, void* const* outputs) {
#ifdef NO_MODEL
  return inputs[0] == outputs[0];
#else
  return net_run(inputs, outputs, memory.arena);
#endif
}

static void RunSamples(void) {
  const void* inputs[COUNT(kInputSizes)];
  void* outputs[COUNT(kOutputSizes)];
  uint8_t* next = tensors;
  for (unsigned i = 0; i < COUNT(inputs); ++i) inputs[i] = next, next += (kInputSizes[i] + 3) & ~3;
  for (unsigned i = 0; i < COUNT(outputs); ++i) outputs[i] = next, next += (kOutputSizes[i] + 3) & ~3;

  const long from = FileCall(kOpen, (long)"input.bin", (void*)kReadBinary, 9);
  const long to = FileCall(kOpen, (long)"output.bin", (void*)kWriteBinary, 10);
  if (from < 0 || to < 0) finish("cannot open input.bin or output.bin");
  unsigned long deepest = 0;
  for (int sample = 0; FileCall(kRead, from, inputs[0], kInputSizes[0]) == 0; ++sample) {
    for (unsigned i = 1; i < COUNT(inputs); ++i) FileCall(kRead, from, inputs[i], kInputSizes[i]);
    const uint32_t* const top = PaintStack();
    counter_start();
    const int status = Run(inputs, outputs);
    const unsigned long long instructions = counter_instructions();
    const unsigned long stack = StackUsed(top);
    if (status != NET_OK) finish("the run failed");
    if (sample == 0) Print("instructions=", (unsigned long)instructions);
    if (stack > deepest) deepest = stack;
    for (unsigned i = 0; i < COUNT(outputs); ++i) FileCall(kWrite, to, outputs[i], kOutputSizes[i]);
  }
  Print("stack=", deepest);
}

void start(void) {
  for (volatile uint32_t *to = data_start, *from = data_in_flash; to < data_end;) *to++ = *from++;
  for (volatile uint32_t* at = bss_start; at < bss_end;) *at++ = 0;
  for (volatile uint32_t* at = memory.before; at < memory.after + kGuardWords; ++at) *at = PAINT;

  counter_start();
  known_loop(500000);
  const unsigned long long known = counter_instructions();
  if (known < 999900 || known > 1000100) finish("the instruction counter is wrong");
#if defined(NET_SELF_TEST_FAILED) && !defined(NO_MODEL)
  if (net_self_test(memory.arena) != NET_OK) finish("the self-test failed");
#endif
  RunSamples();
  for (int i = 0; i < kGuardWords; ++i) {
    if (memory.before[i] != PAINT || memory.after[i] != PAINT) finish("the model wrote outside its arena");
  }
  finish(0);
}
