/* Listens for the wake word with a compiled file, through the runtime-only library.
 *
 *   kiln_example_listen WAKE_WORD.kiln < SOUND.pcm
 */
#include <stdlib.h>

#include <kiln.h>

#include "sound.h"

static void check(kiln_error* error) {
  if (error == NULL) return;
  fprintf(stderr, "error: %s\n", kiln_error_get_message(error));
  kiln_error_destroy(error);
  exit(EXIT_FAILURE);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s WAKE_WORD.kiln < SOUND.pcm\n", argv[0]);
    return 2;
  }
  kiln_program* program = NULL;
  kiln_session* session = NULL;
  check(kiln_program_load_file(argv[1], &program));
  check(kiln_session_create(program, &session));

  float frame[FRAME_SAMPLES], score;
  const kiln_input input = {frame, sizeof(frame)};
  const kiln_output output = {&score, sizeof(score)};
  for (long index = 0; read_frame(frame); ++index) {
    /* The session remembers the frames before this one. */
    check(kiln_session_run(session, &input, 1, &output, 1));
    if (score < THRESHOLD) continue;
    announce(index);
    check(kiln_session_reset_state(session)); /* Or the next frames would hear the same word. */
  }

  kiln_session_destroy(session);
  kiln_program_destroy(program);
  return EXIT_SUCCESS;
}
