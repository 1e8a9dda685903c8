// Decompositions of operators that several formats have and the IR does not. Feature maps are NCHW. Each function
// checks its operands and passes a failed one on.
#pragma once

#include <vector>

#include "import/builder.h"

namespace kiln {

/// The shape of a value of rank 4.
StatusOr<Shape> MapShape(const Built& map);

/// The shape of rank `rank` that is 1 everywhere but on `axis`.
Shape AlongAxis(int64_t rank, int64_t axis, int64_t size);

/// From 0 up to `period`, also for a negative value.
int64_t Modulo(int64_t value, int64_t period);

/// `count` elements from `start` along one axis.
Built SliceAxis(ModelBuilder& builder, const Built& value, int64_t axis, int64_t start, int64_t count);

/// Gives an axis `size` elements, by cropping its end or appending zeros.
Built CropOrPad(ModelBuilder& builder, const Built& value, int64_t axis, int64_t size);

/// The slice at a run-time index along `axis`, with that axis dropped. It keeps the value's encoding.
Built RowAt(ModelBuilder& builder, const Built& value, int64_t axis, const Built& index);

/// Narrows one axis of `slice` to Python's start:end:step, where indices may count from the end and are clamped.
Status SetPythonRange(Slice& slice, const Shape& input, int64_t axis, int64_t start, int64_t end, int64_t step);

/// Joins values of one shape along a new axis.
Built Stack(ModelBuilder& builder, const std::vector<Value*>& values, int64_t axis);

/// NumPy's broadcast of the value and `shape` against each other.
Built BroadcastTo(ModelBuilder& builder, const Built& value, const Shape& shape);

Built Tile(ModelBuilder& builder, const Built& value, const std::vector<int64_t>& repeats);

/// Padding modes, as in NumPy. kReflect mirrors about the end element, and kSymmetric repeats that element too.
enum class Border : uint8_t { kEdge, kReflect, kSymmetric, kWrap };
Built PadFromInside(ModelBuilder& builder, const Built& value, const std::vector<int64_t>& before,
                    const std::vector<int64_t>& after, Border border);

/// With `blocks_first` the channels are ordered (block row, block column, channel), as in TensorFlow, and otherwise
/// (channel, block row, block column), as in PyTorch.
Built DepthToSpace(ModelBuilder& builder, const Built& map, int64_t block_y, int64_t block_x, bool blocks_first);
/// The channels come out ordered (block row, block column, channel).
Built SpaceToDepth(ModelBuilder& builder, const Built& map, int64_t block);

/// The last axis of `indices` addresses the axes of `data` that follow `batch_axes`. Negative indices count from the
/// end.
Built GatherNd(ModelBuilder& builder, const Built& data, const Built& indices, int64_t batch_axes);

/// NumPy's matmul.
Built MatrixProduct(ModelBuilder& builder, const Built& a, const Built& b);

/// Weights are [C, O / groups, KH, KW], and `bias` may be null. Input i adds to output i * stride - pad_before + tap *
/// dilation; pad_before may be negative, and pad_after is not used.
Built ConvTranspose(ModelBuilder& builder, const Built& map, const Built& weights, const Built& bias,
                    const Window& window, int64_t groups, int64_t height, int64_t width);

/// Prefix sums along `axis`. With `exclusive` each leaves out its own element, and with `reverse` they run from the
/// end.
Built CumulativeSum(ModelBuilder& builder, Value* x, int64_t axis, bool exclusive, bool reverse);

Built LogSoftmax(ModelBuilder& builder, const Built& value, int64_t axis);

/// x where it is positive, and alpha * (exp(x) - 1) elsewhere.
Built Elu(ModelBuilder& builder, const Built& value, float alpha);

/// The remainder with the sign of the divisor, as in Python.
Built FloorMod(ModelBuilder& builder, const Built& a, const Built& b);

/// How one axis is resized. Output i reads the source around positions[i], in units of source elements.
struct ResizeAxis {
  enum class Filter : uint8_t { kNearest, kLinear, kCubic };
  int64_t axis;
  /// For kNearest they are whole numbers already, since formats differ in how they round.
  std::vector<double> positions;
  Filter filter;
  /// The slope of the cubic at distance 1.
  double cubic_a = -0.75;
  /// Above 1 the filter is widened by this factor. Set to the downscaling factor, that gives antialiasing.
  double stretch = 1;
  /// Whether taps outside the source are dropped and the rest renormalised. Otherwise they read the nearest element.
  bool exclude_outside = false;
};
Built Resize(ModelBuilder& builder, const Built& value, const ResizeAxis& resize);

/// The Fourier transform along `axis` of a value whose last axis is 1 for real numbers, or 2 for complex ones. The axis
/// is first cut or padded with zeros to `length`. The result has `bins` there, and 2 on the last axis.
Built FourierTransform(ModelBuilder& builder, const Built& signal, int64_t axis, int64_t length, int64_t bins);

/// An int64 constant of `shape` whose elements are 0, step, 2 * step and so on.
Built Iota(ModelBuilder& builder, const Shape& shape, int64_t step = 1);

}  // namespace kiln
