// Fourier transforms, windows and mel filters. A complex number is a last axis of size 2.
#include <cmath>
#include <numbers>

#include "import/onnx/element_types.h"
#include "import/onnx/values.h"

namespace kiln::onnx_import {
namespace {

StatusOr<int64_t> KnownCount(const OnnxNode& node, ModelBuilder& builder, size_t index, std::string_view role) {
  KILN_ASSIGN_OR_RETURN(const Ints numbers, builder.KnownInts(node.input(index), role));
  if (numbers.size() != 1 || numbers[0] < 1 || numbers[0] > INT32_MAX)
    return Invalid("the %s must be one positive number", role);
  return numbers[0];
}

Built Conjugated(ModelBuilder& builder, const Built& complex, float factor = 1) {
  return builder.Arithmetic(Binary::Kind::kMul, complex, builder.Constant(Vector<float>({factor, -factor})));
}

// Hermitian symmetry: a real signal's bins above half the length are the conjugates of those below.
Built WholeSpectrum(ModelBuilder& builder, Value* half, int64_t axis, int64_t length) {
  KILN_RETURN_IF_ERROR(builder.ReserveTable({length}));
  const Built lower = CropOrPad(builder, half, axis, length / 2 + 1);
  Take mirrored{axis};
  for (int64_t bin = (length - 1) / 2; bin > 0; --bin) mirrored.indices.push_back(bin);
  return builder.Add(Concat{axis}, {lower, Conjugated(builder, builder.Add(mirrored, {lower}))});
}

// The inverse transform of x is the conjugate of the transform of x's conjugate, over the length.
Built Dft(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* signal, node.input());
  const int64_t rank = signal->type().rank();
  KILN_ASSIGN_OR_RETURN(const Ints axes,
                        node.opset() < 20 ? Ints{node.Int("axis", 1)} : node.IntsMovedToInput("axis", 20, 2));
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(axes.empty() ? -2 : axes[0], rank));
  if (axis == rank - 1) return Invalid("the last axis holds the parts of complex numbers, and cannot be transformed");
  const bool is_inverse = node.Flag("inverse"), is_one_sided = node.Flag("onesided"),
             is_complex = signal->shape().back() == 2;
  int64_t length = is_inverse && is_one_sided ? 2 * (signal->shape()[axis] - 1) : signal->shape()[axis];
  if (node.optional_input(1) != nullptr) {
    KILN_ASSIGN_OR_RETURN(length, KnownCount(node, builder, 1, "length"));
  }
  if (is_one_sided && is_complex != is_inverse)
    return Invalid("a one-sided transform goes between real and complex numbers");
  if (!is_inverse) return FourierTransform(builder, signal, axis, length, is_one_sided ? length / 2 + 1 : length);

  const Built whole = is_one_sided ? WholeSpectrum(builder, signal, axis, length) : signal;
  const Built forward =
      FourierTransform(builder, is_complex ? Conjugated(builder, whole) : whole, axis, length, length);
  const Built inverse = Conjugated(builder, forward, 1.0F / static_cast<float>(length));
  return is_one_sided ? SliceAxis(builder, inverse, rank - 1, 0, 1) : inverse;
}

// From [batch, samples, parts] to [batch, frames, length, parts]. With the signal cut into hops, each frame is a run of
// hops. So the frames are a few shifted slices side by side, and need no table of indices.
Built Frames(ModelBuilder& builder, Value* signal, int64_t length, int64_t step) {
  const Shape& shape = signal->shape();
  if (length > shape[1])
    return Invalid("a frame of %d samples is longer than the signal, which has %d", length, shape[1]);
  const int64_t frames = (shape[1] - length) / step + 1, hop = frames == 1 ? length : step;
  const int64_t runs = CeilDiv(length, hop), hops = frames - 1 + runs;
  KILN_RETURN_IF_ERROR(builder.ReserveTable({runs, 1024}));
  const Built padded = builder.Add(Pad{{0, 0, 0}, {0, std::max<int64_t>(hops * hop - shape[1], 0), 0}}, {signal});
  const Built cut = builder.ReshapeTo(SliceAxis(builder, padded, 1, 0, hops * hop), {shape[0], hops, hop, shape[2]});
  Values shifted;
  for (int64_t run = 0; run < runs; ++run) {
    KILN_ASSIGN_OR_RETURN(shifted.emplace_back(), SliceAxis(builder, cut, 1, run, frames));
  }
  return SliceAxis(builder, builder.Add(Concat{2}, shifted), 2, 0, length);
}

Built Stft(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* signal, node.input());
  if (signal->type().rank() == 2) {  // As PyTorch exports a real signal.
    KILN_ASSIGN_OR_RETURN(signal, builder.ReshapeTo(signal, {signal->shape()[0], signal->shape()[1], 1}));
  }
  KILN_RETURN_IF_ERROR(ExpectRank(signal->type(), 3, "signal"));
  KILN_ASSIGN_OR_RETURN(const int64_t step, KnownCount(node, builder, 1, "frame step"));
  Value* window = node.optional_input(2);
  int64_t length = window != nullptr ? window->type().element_count() : 0;
  if (node.optional_input(3) != nullptr || length == 0) {
    KILN_ASSIGN_OR_RETURN(length, KnownCount(node, builder, 3, "frame length"));
  }
  Built frames = Frames(builder, signal, length, step);
  if (window != nullptr)
    frames = builder.Arithmetic(Binary::Kind::kMul, frames, builder.ReshapeTo(window, {length, 1}));
  return FourierTransform(builder, frames, 2, length, node.Flag("onesided", true) ? length / 2 + 1 : length);
}

Built AsOutputType(OnnxNode& node, ModelBuilder& builder, const Tensor& values) {
  KILN_ASSIGN_OR_RETURN(const DType dtype, ReadDType(node.Int("output_datatype", 1)));
  return builder.Constant(CastTo(values, dtype));
}

// a0 - a1 cos(x) + a2 cos(2 x), where x goes once around the circle.
Built CosineWindow(OnnxNode& node, ModelBuilder& builder, double a0, double a1, double a2) {
  KILN_ASSIGN_OR_RETURN(const int64_t size, KnownCount(node, builder, 0, "size"));
  KILN_RETURN_IF_ERROR(builder.ReserveTable({size}));
  const auto period = static_cast<double>(node.Flag("periodic", true) ? size : size - 1);
  std::vector<double> values;
  for (int64_t n = 0; n < size; ++n) {
    const double x = 2 * std::numbers::pi * static_cast<double>(n) / period;
    values.push_back(a0 - a1 * std::cos(x) + a2 * std::cos(2 * x));
  }
  return AsOutputType(node, builder, Vector(values));
}

Built BlackmanWindow(OnnxNode& node, ModelBuilder& builder) { return CosineWindow(node, builder, 0.42, 0.5, 0.08); }
Built HammingWindow(OnnxNode& node, ModelBuilder& builder) {
  if (node.opset() < 29) return CosineWindow(node, builder, 25.0 / 46, 21.0 / 46, 0);
  return CosineWindow(node, builder, node.Float("alpha", 0.54F), node.Float("beta", 0.46F), 0);
}
Built HannWindow(OnnxNode& node, ModelBuilder& builder) { return CosineWindow(node, builder, 0.5, 0.5, 0); }

// Triangles whose corners are whole bins, evenly spaced in mel. As in ONNX's reference, they stop one step short of the
// upper edge.
Built MelWeightMatrix(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const int64_t bands, KnownCount(node, builder, 0, "number of mel bins"));
  KILN_ASSIGN_OR_RETURN(const int64_t length, KnownCount(node, builder, 1, "transform's length"));
  KILN_ASSIGN_OR_RETURN(const int64_t rate, KnownCount(node, builder, 2, "sample rate"));
  double mels[2];
  for (const size_t edge : {0, 1}) {
    KILN_ASSIGN_OR_RETURN(const Tensor hertz,
                          builder.Known(builder.ReshapeTo(node.input(3 + edge), {}), "edge of the band"));
    mels[edge] = 2595 * std::log10(1 + RealValues(hertz)[0] / 700.0);
  }
  const int64_t bins = length / 2 + 1;
  KILN_RETURN_IF_ERROR(builder.ReserveTable({bins, bands + 2}));
  Ints corners;
  for (int64_t i = 0; i < bands + 2; ++i) {
    const double mel = mels[0] + static_cast<double>(i) * (mels[1] - mels[0]) / static_cast<double>(bands + 2);
    const double bin =
        std::floor(static_cast<double>(length + 1) * 700 * (std::pow(10, mel / 2595) - 1) / static_cast<double>(rate));
    if (!(bin >= 0 && bin < static_cast<double>(bins)))
      return Invalid("the edges must be from 0 to half the sample rate");
    corners.push_back(static_cast<int64_t>(bin));
  }
  std::vector<double> weights(bins * bands);
  for (int64_t band = 0; band < bands; ++band) {
    const int64_t low = corners[band], peak = corners[band + 1], high = corners[band + 2];
    for (int64_t bin = low; bin < high; ++bin) {
      const int64_t foot = bin < peak ? low : high;
      weights[bin * bands + band] = static_cast<double>(bin - foot) / static_cast<double>(peak - foot);
    }
    weights[peak * bands + band] = 1;
  }
  return AsOutputType(node, builder, Tensor::Of({bins, bands}, weights));
}

}  // namespace

OperatorTable SignalOperators() {
  return {
      {"BlackmanWindow", BlackmanWindow}, {"DFT", Dft, "In float32."},          {"HammingWindow", HammingWindow},
      {"HannWindow", HannWindow},         {"MelWeightMatrix", MelWeightMatrix}, {"STFT", Stft, "In float32."},
  };
}

}  // namespace kiln::onnx_import
