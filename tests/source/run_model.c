/* Runs a generated model that has one input, in an arena of exactly its stated size.
 *
 *   run_model INPUT OUTPUTS
 *
 * The files hold raw bytes, and the outputs lie end to end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sizes.h" /* net.h, and OUTPUT_BYTES as a list. */

int main(int argc, char** argv) {
  static const size_t sizes[] = {OUTPUT_BYTES};
  static unsigned char input[NET_INPUT_0_BYTES];
  const void* inputs[NET_INPUT_COUNT] = {input};
  void* outputs[NET_OUTPUT_COUNT];
  void* arena = aligned_alloc(64, NET_ARENA_BYTES);
  FILE* from = argc == 3 ? fopen(argv[1], "rb") : NULL;
  FILE* to = argc == 3 ? fopen(argv[2], "wb") : NULL;
  if (arena == NULL || from == NULL || to == NULL || fread(input, sizeof(input), 1, from) != 1) return 2;
  memset(arena, 0xFF, NET_ARENA_BYTES);
  for (int i = 0; i < NET_OUTPUT_COUNT; ++i) outputs[i] = malloc(sizes[i]);
  if (net_run(inputs, outputs, arena) != NET_OK) return 1;
  for (int i = 0; i < NET_OUTPUT_COUNT; ++i) {
    fwrite(outputs[i], sizes[i], 1, to);
    free(outputs[i]);
  }
  free(arena);
  fclose(from);
  return fclose(to) != 0;
}
