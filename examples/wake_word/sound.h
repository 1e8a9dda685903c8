/* In place of a microphone and a lamp: 16-bit mono samples at 16 kHz on standard input, and a line of text. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#define SAMPLE_RATE 16000
#define FRAME_SAMPLES 320
#define THRESHOLD 0.5F

static inline int read_frame(float frame[FRAME_SAMPLES]) {
  int16_t samples[FRAME_SAMPLES];
  if (fread(samples, sizeof(samples), 1, stdin) != 1) return 0;
  for (int i = 0; i < FRAME_SAMPLES; ++i) frame[i] = (float)samples[i] / 32768;
  return 1;
}

static inline void announce(long frame_index) {
  printf("heard it at %.2f s\n", (double)(frame_index + 1) * FRAME_SAMPLES / SAMPLE_RATE);
  fflush(stdout);
}
