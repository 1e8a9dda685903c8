// Windows over any number of spatial axes, in terms of the IR's two. Tensors are [N, C, spatial axes...].
#pragma once

#include "import/builder.h"

namespace kiln {

using WindowAxes = std::vector<WindowAxis>;

/// Weights are [O, C / groups, kernel...], with up to three spatial axes. `bias` may be null.
Built Convolved(ModelBuilder& builder, Value* input, Value* weights, const Built& bias, const WindowAxes& axes,
                int64_t groups);

/// As ConvTranspose, with up to three spatial axes, whose sizes in the result are `sizes`.
Built Deconvolved(ModelBuilder& builder, Value* input, Value* weights, const Built& bias, const WindowAxes& axes,
                  int64_t groups, const Shape& sizes);

/// A mean counts the padding only if `counts_padding`. `overhangs` are further padding at the ends, which never counts.
Built Pooled(ModelBuilder& builder, Value* input, Pool2D::Kind kind, WindowAxes axes, bool counts_padding = false,
             const Shape& overhangs = {});

/// For ceil mode, where the number of windows is rounded up: how far the last runs over the padded end. One that would
/// start in the padding is left out.
int64_t CeilModeOverhang(const WindowAxis& axis, int64_t input_size);

/// An im2col table: what each window reads in a flattened feature map of `spatial`.
struct WindowTable {
  /// The sizes of the result's spatial axes.
  Shape positions;
  int64_t taps;
  /// For each position and then each tap, an offset in the map, or -1 in the padding.
  std::vector<int64_t> offsets;
};
StatusOr<WindowTable> TableOf(ModelBuilder& builder, const Shape& spatial, const WindowAxes& axes);

/// The mean of the squares of `size` neighbouring channels, with zeros beyond the ends, for local response
/// normalisation.
Built MeanSquareOfChannels(ModelBuilder& builder, Value* input, int64_t size);

}  // namespace kiln
