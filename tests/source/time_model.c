/* Times a generated model and the same model in the runtime, in turns, and prints the median seconds of each.
 *
 *   time_model net.kiln INPUT */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <kiln.h>

#include "sizes.h"

enum { kMostTurns = 20001 };

static double now(void) {
  struct timespec time;
  timespec_get(&time, TIME_UTC);
  return (double)(time.tv_sec % 100000) + 1e-9 * (double)time.tv_nsec;
}

static int compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

int main(int argc, char** argv) {
  static const size_t sizes[] = {OUTPUT_BYTES};
  static unsigned char input[NET_INPUT_0_BYTES];
  static double seconds[2][kMostTurns];
  static _Alignas(64) unsigned char arena[NET_ARENA_BYTES];
  const void* inputs[NET_INPUT_COUNT] = {input};
  const kiln_input runtime_input = {input, sizeof(input)};
  void* outputs[NET_OUTPUT_COUNT];
  kiln_output runtime_outputs[NET_OUTPUT_COUNT];
  kiln_program* program = NULL;
  kiln_session* session = NULL;
  FILE* from = argc == 3 ? fopen(argv[2], "rb") : NULL;
  if (from == NULL || fread(input, sizeof(input), 1, from) != 1) return 2;
  if (kiln_program_load_file(argv[1], &program) != NULL || kiln_session_create(program, &session) != NULL) return 2;
  for (int i = 0; i < NET_OUTPUT_COUNT; ++i) {
    runtime_outputs[i] = (kiln_output){outputs[i] = malloc(sizes[i]), sizes[i]};
  }
  int turns = 0;
  for (const double end = now() + 1; turns < kMostTurns && now() < end; ++turns) {
    const double start = now();
    if (net_run(inputs, outputs, arena) != NET_OK) return 1;
    const double middle = now();
    if (kiln_session_run(session, &runtime_input, 1, runtime_outputs, NET_OUTPUT_COUNT) != NULL) return 1;
    seconds[0][turns] = middle - start;
    seconds[1][turns] = now() - middle;
  }
  for (int i = 0; i < 2; ++i) {
    qsort(seconds[i], turns, sizeof(double), compare);
    printf("%g\n", seconds[i][turns / 2]);
  }
  return 0;
}
