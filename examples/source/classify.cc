// Classifies a drawing with the demo model as generated source. It runs on a desktop, and bare-metal on a Cortex-M4.
#include <cstdio>
#include <cstring>

#include "fashion.h"

namespace {

constexpr int kSide = 28;
constexpr int kTrousers = 1;

// In place of a camera: a waistband and two legs.
void DrawTrousers(uint8_t* pixels) {
  for (int y = 0; y < kSide; ++y) {
    for (int x = 0; x < kSide; ++x) {
      const bool is_gap = y > 8 && (x == 13 || x == 14);
      pixels[y * kSide + x] = x >= 9 && x <= 18 && !is_gap ? 200 : 0;
    }
  }
}

}  // namespace

int main() {
  static Fashion::WithArena net;
  uint8_t pixels[kSide * kSide];
  static_assert(sizeof pixels == FASHION_INPUT_0_BYTES);
  DrawTrousers(pixels);

  net.setInput(pixels);
  if (net.doInference() != FASHION_OK) return 1;

  const float* scores = net.getOutput();
  int best = 0;
  for (int i = 0; i < static_cast<int>(FASHION_OUTPUT_0_BYTES / sizeof(float)); ++i) {
    printf("%ld ", static_cast<long>(scores[i] * 1000));
    if (scores[i] > scores[best]) best = i;
  }
  printf("\nclass %d, in an arena of %d bytes\n", best, FASHION_ARENA_BYTES);
  return best == kTrousers ? 0 : 1;
}
