/* Listens for the wake word with generated source, as firmware would: there is no library, file or heap.
 *
 *   kiln_example_listen_source < SOUND.pcm
 */
#include "sound.h"
#include "wake_word.h"

int main(void) {
  /* The arena holds the state too, so it lives as long as the listening does. */
  static _Alignas(64) unsigned char arena[WAKE_WORD_ARENA_BYTES];
  float frame[FRAME_SAMPLES], score;
  const void* inputs[] = {frame};
  void* outputs[] = {&score};
  for (long index = 0; read_frame(frame); ++index) {
    if (wake_word_run(inputs, outputs, arena) != WAKE_WORD_OK) return 1;
    if (score < THRESHOLD) continue;
    announce(index);
    wake_word_reset_state(arena); /* Or the next frames would hear the same word. */
  }
  return 0;
}
