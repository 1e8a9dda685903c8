// The v4 opcodes that accumulate over many elements. Each result is added up in the vendor's order, so that floats have
// the same bits, but whole rows of results advance together.
#include "runtime/k210/v4_opcodes.h"

namespace kiln::k210::v4 {
namespace {

// ---- The two kinds of arithmetic

struct InFloat {
  using Sum = float;
  static constexpr DType kOperand = DType::kFloat32, kBias = DType::kFloat32;

  static InFloat Read(Decoder& decoder, Layout) { return {decoder.Read<Bounds>()}; }
  static std::vector<float> Widen(const Tensor& operand, size_t) {
    return {operand.values<float>().begin(), operand.values<float>().end()};
  }
  void Store(std::span<const float> sums, Tensor& result) const {
    std::ranges::transform(sums, result.mutable_values<float>().begin(), [&](float x) { return Clamp(x, clamp); });
  }

  Bounds clamp;
};

struct InIntegers {
  using Sum = uint32_t;  // So that it wraps.
  static constexpr DType kOperand = DType::kUInt8, kBias = DType::kInt32;

  // The NHWC opcodes subtract their operands' offsets.
  static InIntegers Read(Decoder& decoder, Layout layout) {
    const auto rescale = decoder.Read<ProductRescale>();
    CheckShift(rescale.shift, decoder);
    const Sum sign = layout == Layout::kNhwc ? -1 : 1;
    return {rescale, {sign * rescale.a_offset, sign * rescale.b_offset}};
  }
  std::vector<Sum> Widen(const Tensor& operand, size_t index) const {
    std::vector<Sum> wide(operand.size());
    std::ranges::transform(operand.bytes(), wide.begin(), [&](Sum q) { return q + offsets[index]; });
    return wide;
  }
  void Store(std::span<const Sum> sums, Tensor& result) const {
    std::ranges::transform(sums, result.mutable_bytes().begin(), [&](Sum sum) {
      return Saturate(Scale(sum, rescale.multiplier, rescale.shift) + rescale.output_offset);
    });
  }

  ProductRescale rescale;
  std::array<Sum, 2> offsets;
};

// ---- Windows

// Between NCHW and an opcode's own layout.
Permutation FromNchw(Layout layout) { return layout == Layout::kNhwc ? NchwToNhwc() : Permutation{0, 1, 2, 3}; }

// Runs an NCHW computation on tensors in another layout.
Compute InLayout(Layout layout, Compute compute) {
  if (layout == Layout::kNchw) return compute;
  return [compute = std::move(compute)](Operands inputs, Tensor& result) {
    Tensor planar(Transposed(result.type(), NhwcToNchw()));
    compute(std::array{PermuteAxes(inputs[0], NhwcToNchw())}, planar);
    result = PermuteAxes(planar, NchwToNhwc());
  };
}

// Gives the number of results. `input` is NCHW.
int64_t DeclareWindowed(Decoder& decoder, const std::array<MemoryRange, 2>& ranges, DType dtype, Layout layout,
                        const Shape& input, int64_t channels, const Window& w) {
  if (!CheckWindow(w, decoder)) return 0;
  const auto along = [](int64_t size, int64_t before, int64_t after, int64_t taps, int64_t stride, int64_t dilation) {
    return (size + before + after - dilation * (taps - 1) - 1 + stride) / stride;
  };
  const Shape output = {input[0], channels,
                        along(input[2], w.pad_top, w.pad_bottom, w.size_y, w.stride_y, w.dilation_y),
                        along(input[3], w.pad_left, w.pad_right, w.size_x, w.stride_x, w.dilation_x)};
  decoder.Input(At(ranges[0], {dtype, Permute(input, FromNchw(layout))}));
  return decoder.Output(At(ranges[1], {dtype, Permute(output, FromNchw(layout))}));
}

// ---- Convolution

bool CheckGroups(int64_t groups, int64_t inputs, int64_t outputs, Decoder& decoder) {
  return decoder.Require(groups >= 1 && inputs % groups == 0 && outputs % groups == 0,
                         "its channels do not divide into its groups");
}

// A filter is added up in the order in which it is stored: [C][KH][KW] for NCHW, and [KH][KW][C] for NHWC.
template <class Arithmetic>
void Convolve(const Arithmetic& arithmetic, const Window& window, int64_t groups, Layout filter_layout,
              const Tensor& input, const Tensor& weights, const Tensor& bias, Tensor& result) {
  using Sum = Arithmetic::Sum;
  const Shape& in = input.shape();
  const Shape& out = result.shape();
  const std::vector<Sum> x = arithmetic.Widen(input, 0);
  const std::vector<Sum> w = arithmetic.Widen(weights, 1);
  const int64_t depth = in[1] / groups;
  const int64_t taps = int64_t{window.size_y} * window.size_x;
  std::vector<Sum> sums(result.size());
  for (int64_t plane = 0; plane < out[0] * out[1]; ++plane) {
    const int64_t o = plane % out[1];
    Sum* totals = &sums[plane * out[2] * out[3]];
    std::fill_n(totals, out[2] * out[3], bias.values<Sum>()[o]);
    for (int64_t i = 0; i < depth * taps; ++i) {
      const int64_t c = filter_layout == Layout::kNhwc ? i % depth : i / taps;
      const int64_t tap = filter_layout == Layout::kNhwc ? i / depth : i % taps;
      const Sum* source = x.data() + (plane / out[1] * in[1] + o / (out[1] / groups) * depth + c) * in[2] * in[3];
      const Sum weight = w[o * depth * taps + i];
      ForEachRowOfTap(window, tap / window.size_x, tap % window.size_x, in, out,
                      [&, stride = int64_t{window.stride_x}](int64_t from, int64_t to, int64_t count) {
                        for (int64_t j = 0; j < count; ++j) totals[to + j] += source[from + j * stride] * weight;
                      });
    }
  }
  arithmetic.Store(sums, result);
}

enum class ConvKind : uint8_t { kNchw, kNhwc, kNhwcDepthwise };

template <class Arithmetic, ConvKind kKind>
Compute DecodeConv(Decoder& decoder) {
  const Layout layout = kKind == ConvKind::kNchw ? Layout::kNchw : Layout::kNhwc;
  const auto ranges = decoder.Read<std::array<MemoryRange, 2>>();
  const Shape input = Permute(ToShape(decoder.Read<Shape4>()), Inverse(FromNchw(layout)));
  const int64_t groups = kKind == ConvKind::kNchw ? decoder.Read<int32_t>() : kKind == ConvKind::kNhwc ? 1 : input[1];
  const int64_t channels = kKind == ConvKind::kNhwcDepthwise ? input[1] : decoder.Read<int32_t>();
  const auto window = decoder.Read<Window>();
  const Arithmetic arithmetic = Arithmetic::Read(decoder, layout);
  const int64_t results = DeclareWindowed(decoder, ranges, Arithmetic::kOperand, layout, input, channels, window);
  if (!CheckGroups(groups, input[1], channels, decoder)) return nullptr;

  const bool bias_first = kKind == ConvKind::kNchw && Arithmetic::kOperand == DType::kUInt8;
  Tensor bias = bias_first ? decoder.ReadTensor({Arithmetic::kBias, {channels}}) : Tensor();
  const Tensor weights =
      decoder.ReadTensor({Arithmetic::kOperand, {channels, input[1] / groups, window.size_y, window.size_x}});
  if (!bias_first) {
    decoder.Expect(weights.bytes().size() % 4 == 0, "its bias lies at an address that is not a multiple of 4");
    bias = decoder.ReadTensor({Arithmetic::kBias, {channels}});
  }
  decoder.Cost(CpuWork::kMultiplyAdd, results / std::max<int64_t>(channels, 1) * weights.size());
  return InLayout(layout, [=](Operands inputs, Tensor& result) {
    Convolve(arithmetic, window, groups, layout, inputs[0], weights, bias, result);
  });
}

// The runtime goes through the inputs in order, so each result meets its taps last to first.
Compute DecodeConvTranspose(Decoder& decoder) {
  const auto node = decoder.Read<OneInput<ConvTransposeArgs>>();
  const ConvTransposeArgs& args = node.args;
  const int64_t count = decoder.Input(At(node.in, Floats(ToShape(args.input))));
  decoder.Output(At(node.out, Floats(ToShape(args.output))));
  decoder.Require(args.input[0] == args.output[0], "it changes the size of the batch");
  if (!CheckWindow(args.window, decoder) || !CheckGroups(args.groups, args.input[1], args.output[1], decoder)) {
    return nullptr;
  }
  const int64_t depth = args.input[1] / args.groups;
  const Tensor weights = decoder.ReadTensor(Floats({args.output[1], depth, args.window.size_y, args.window.size_x}));
  decoder.Cost(CpuWork::kMultiplyAdd, count / std::max(args.input[1], 1) * weights.size());
  return [args, depth, weights](Operands inputs, Tensor& result) {
    const Shape& in = inputs[0].shape();
    const Shape& out = result.shape();
    const Window& window = args.window;
    const int64_t taps = int64_t{window.size_y} * window.size_x;
    std::vector<float> sums(result.size());
    ForEachIndex({out[0], out[1], depth, taps}, [&](const Shape& at) {
      const int64_t tap = taps - 1 - at[3];
      const int64_t channel = at[1] / (out[1] / args.groups) * depth + at[2];
      const float* source = inputs[0].values<float>().data() + (at[0] * in[1] + channel) * in[2] * in[3];
      float* totals = &sums[(at[0] * out[1] + at[1]) * out[2] * out[3]];
      const float weight = weights.values<float>()[(at[1] * depth + at[2]) * taps + tap];
      ForEachRowOfTap(window, tap / window.size_x, tap % window.size_x, out, in,
                      [&](int64_t to, int64_t from, int64_t length) {
                        for (int64_t j = 0; j < length; ++j)
                          totals[to + j * window.stride_x] += source[from + j] * weight;
                      });
    });
    InFloat{args.clamp}.Store(sums, result);
  };
}

// ---- Matrix products

template <class Arithmetic>
Compute DecodeMatMul(Decoder& decoder) {
  using Sum = Arithmetic::Sum;
  const auto node = decoder.Read<TwoInputs<std::array<int32_t, 3>>>();
  const int64_t rows = node.args[0], depth = node.args[1], columns = node.args[2];
  const Arithmetic arithmetic = Arithmetic::Read(decoder, Layout::kNone);
  const Tensor bias = decoder.ReadTensor({Arithmetic::kBias, {columns}});
  decoder.Input(At(node.a, {Arithmetic::kOperand, {rows, depth}}));
  decoder.Input(At(node.b, {Arithmetic::kOperand, {depth, columns}}));
  decoder.Cost(CpuWork::kMultiplyAdd, depth * decoder.Output(At(node.out, {Arithmetic::kOperand, {rows, columns}})));
  return [=](Operands inputs, Tensor& result) {
    const std::vector<Sum> a = arithmetic.Widen(inputs[0], 0);
    const std::vector<Sum> b = arithmetic.Widen(inputs[1], 1);
    std::vector<Sum> sums(result.size());
    for (int64_t row = 0; row < rows; ++row) {
      Sum* totals = &sums[row * columns];
      std::ranges::copy(bias.values<Sum>(), totals);
      for (int64_t k = 0; k < depth; ++k) {
        const Sum factor = a[row * depth + k];
        for (int64_t j = 0; j < columns; ++j) totals[j] += factor * b[k * columns + j];
      }
    }
    arithmetic.Store(sums, result);
  };
}

// ---- Reductions

Compute DecodeReduce(Decoder& decoder) {
  const auto node = decoder.Read<OneInput<ReduceArgs>>();
  const ReduceArgs& args = node.args;
  decoder.Require(args.op <= ReduceOp::kSum, "its operator is undefined");
  decoder.Require(
      std::ranges::equal(args.input, args.output, [](int32_t in, int32_t out) { return out == in || out == 1; }),
      "its shapes do not match");
  decoder.Cost(CpuWork::kPoolTap, decoder.Input(At(node.in, Floats(ToShape(args.input)))));
  decoder.Output(At(node.out, Floats(ToShape(args.output))));
  // The runtime takes a mean's divisor from the sizes of the ranges.
  const float share = static_cast<float>(node.out.size) / static_cast<float>(node.in.size);
  return [args, share](Operands inputs, Tensor& result) {
    const std::span<float> totals = result.mutable_values<float>();
    std::ranges::fill(totals, args.initial);
    const Shape strides = BroadcastStrides(result.shape());
    const float* in = inputs[0].values<float>().data();
    ForEachIndex({args.input[0], args.input[1], args.input[2]}, [&](const Shape& row) {
      float* total = totals.data() + Offset(row, strides);
      for (int64_t x = 0; x < args.input[3]; ++x, total += strides[3]) *total = Combine(args.op, *total, *in++);
    });
    for (float& total : totals) total *= args.op == ReduceOp::kMean ? share : 1;
  };
}

template <Layout kLayout>
Compute DecodeReduceWindow(Decoder& decoder) {
  const auto ranges = decoder.Read<std::array<MemoryRange, 2>>();
  const auto args = decoder.Read<ReduceWindowArgs>();
  decoder.Require(args.op <= (kLayout == Layout::kNhwc ? ReduceOp::kMax : ReduceOp::kSum), "its operator is undefined");
  const Shape input = Permute(ToShape(args.input), Inverse(FromNchw(kLayout)));
  const int64_t results = DeclareWindowed(decoder, ranges, DType::kFloat32, kLayout, input, input[1], args.window);
  decoder.Cost(CpuWork::kPoolTap, results * args.window.size_y * args.window.size_x);
  return InLayout(kLayout, [args](Operands inputs, Tensor& result) {
    ReduceWindows(args.op, args.initial, args.window, inputs[0], result);
    InFloat{args.clamp}.Store(result.values<float>(), result);
  });
}

Compute DecodeSoftmax(Decoder& decoder) {
  const auto node = decoder.Read<OneInput<SoftmaxArgs>>();
  const TensorType type = Floats({node.args.rows, node.args.row_length});
  decoder.Input(At(node.in, type));
  decoder.Cost(CpuWork::kArithmetic, decoder.Output(At(node.out, type)));
  return [args = node.args](Operands inputs, Tensor& result) {
    for (int64_t first = 0; first < result.size(); first += args.row_length) {
      const std::span<const float> row = inputs[0].values<float>().subspan(first, args.row_length);
      Softmax(row, std::ranges::max(row), args.beta, result.mutable_values<float>().subspan(first));
    }
  };
}

constexpr OperationType kLayerOpcodes[] = {
    Decodes(Opcode::kConv2D, "conv2d", DecodeConv<InFloat, ConvKind::kNchw>),
    Decodes(Opcode::kQuantizedConv2D, "quantized_conv2d", DecodeConv<InIntegers, ConvKind::kNchw>),
    Decodes(Opcode::kNhwcConv2D, "cpu_conv2d", DecodeConv<InFloat, ConvKind::kNhwc>),
    Decodes(Opcode::kNhwcQuantizedConv2D, "cpu_quantized_conv2d", DecodeConv<InIntegers, ConvKind::kNhwc>),
    Decodes(Opcode::kNhwcDepthwise, "cpu_depthwise_conv2d", DecodeConv<InFloat, ConvKind::kNhwcDepthwise>),
    Decodes(Opcode::kNhwcQuantizedDepthwise, "cpu_quantized_depthwise_conv2d",
            DecodeConv<InIntegers, ConvKind::kNhwcDepthwise>),
    Decodes(Opcode::kConv2DTranspose, "conv2d_transpose", DecodeConvTranspose),
    Decodes(Opcode::kMatMul, "matmul", DecodeMatMul<InFloat>),
    Decodes(Opcode::kQuantizedMatMul, "quantized_matmul", DecodeMatMul<InIntegers>),
    Decodes(Opcode::kReduce, "reduce", DecodeReduce),
    Decodes(Opcode::kReduceWindow2D, "reduce_window2d", DecodeReduceWindow<Layout::kNchw>),
    Decodes(Opcode::kNhwcReduceWindow2D, "cpu_reduce_window2d", DecodeReduceWindow<Layout::kNhwc>),
    Decodes(Opcode::kSoftmax, "softmax", DecodeSoftmax),
};

}  // namespace

std::span<const OperationType> LayerOpcodes() { return kLayerOpcodes; }

}  // namespace kiln::k210::v4
