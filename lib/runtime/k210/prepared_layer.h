#pragma once

#include <span>
#include <vector>

#include "runtime/k210/kpu_paths.h"

namespace kiln::k210 {

/// A KPU layer with its weights packed for fast simulation. Weights that equal the zero point and pixels that a pool
/// drops cost no time, so a depthwise layer is just a sparse one.
class PreparedLayer {
 public:
  PreparedLayer(const KpuLayer& layer, const KpuPath& path);

  /// Whether some input takes an accumulator, before or after the batch norm, past the hardware's 36 bits. Run then
  /// uses 64, as the vendor's host model does.
  bool may_overflow() const { return may_overflow_; }

  /// Both maps are dense CHW.
  void Run(ByteView input, std::span<uint8_t> output) const;

 private:
  // The input is packed into planes, one for each pair of channels and each phase of the stride (as in space to depth)
  // that a nonzero tap reads. A plane has a halo of padding, so a tap is one constant offset for every pixel of the
  // result.
  struct Axis {
    int64_t size = 0;    // Of the result, before any pool that combines pixels.
    int64_t first = 0;   // Of the live taps, in strides from the centre.
    int64_t extent = 0;  // Of a plane.
  };
  struct Phase {
    int64_t y, x;
    bool operator==(const Phase&) const = default;
  };

  void ChooseTerms(const KpuLayer& layer);
  std::vector<int64_t> LayOutPlanes(const KpuLayer& layer);
  void PackTaps(const KpuLayer& layer, std::span<const int64_t> offsets);
  void FindConstants(const KpuLayer& layer);
  void FillPlanes(ByteView input, Pair* planes) const;

  int64_t plane_size() const { return rows_.extent * columns_.extent; }

  KpuConfig config_;
  const KpuPath& path_;
  std::vector<BatchNormEntry> batch_norm_;
  ActivationTable activation_;
  Curve curve_;
  std::vector<int64_t> constants_;
  bool may_overflow_ = false;

  int64_t zero_point_ = 0;
  bool sums_inputs_ = false;  // Whether the last term is Σx, for a zero point that is not whole.
  std::vector<Term> terms_;
  std::vector<std::vector<Tap>> taps_;  // For each block of filters, for each term.

  int64_t stride_ = 1;
  Axis rows_, columns_;
  std::vector<Phase> phases_;
};

/// Copies `rows` rows of `width` bytes, which lie a pitch apart on each side.
void CopyRows(const uint8_t* from, int64_t from_pitch, uint8_t* to, int64_t to_pitch, int64_t rows, int64_t width);

}  // namespace kiln::k210
