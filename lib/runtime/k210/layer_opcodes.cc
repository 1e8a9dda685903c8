// The float opcodes that sum over many elements. They add in the vendor's order, so that the results have the same
// bits.
#include <algorithm>
#include <cmath>

#include "runtime/k210/simulator.h"

namespace kiln::k210::v4 {
namespace {

TensorType Floats(Shape shape) { return {DType::kFloat32, std::move(shape)}; }

StatusOr<Tensor> ReadInline(ByteReader& body, const Shape& shape) {
  KILN_RETURN_IF_ERROR(Validate(Floats(shape)));
  return Tensor::FromBytes(Floats(shape), body.Take(Floats(shape).byte_size()));
}

StatusOr<Tensor> NewWindowedResult(const MemoryRange& out, const Shape4& input, int64_t channels, const Window& w) {
  constexpr int32_t kLargestWindow = 1 << 12;
  if (std::min({w.size_y, w.size_x, w.stride_y, w.stride_x, w.dilation_y, w.dilation_x}) < 1 ||
      std::max(w.size_y, w.size_x) > kLargestWindow) {
    return Invalid("its window's size, stride or dilation is out of range");
  }
  const auto along = [](int64_t size, int64_t before, int64_t after, int64_t taps, int64_t stride, int64_t dilation) {
    return (size + before + after - dilation * (taps - 1) - 1) / stride + 1;
  };
  return NewResult(
      out, Floats({input[0], channels, along(input[2], w.pad_top, w.pad_bottom, w.size_y, w.stride_y, w.dilation_y),
                   along(input[3], w.pad_left, w.pad_right, w.size_x, w.stride_x, w.dilation_x)}));
}

// Calls visit(pixel, tap) for each tap inside the map, row by row.
template <class Visit>
void ForEachTap(const Window& w, const Shape4& input, const Shape& output_index, const Visit& visit) {
  for (int64_t ky = 0; ky < w.size_y; ++ky) {
    const int64_t y = output_index[2] * w.stride_y - w.pad_top + ky * w.dilation_y;
    for (int64_t kx = 0; y >= 0 && y < input[2] && kx < w.size_x; ++kx) {
      const int64_t x = output_index[3] * w.stride_x - w.pad_left + kx * w.dilation_x;
      if (x >= 0 && x < input[3]) visit(y * input[3] + x, ky * w.size_x + kx);
    }
  }
}

float Combine(ReduceOp op, float total, float x) {
  return op == ReduceOp::kMin ? std::min(total, x) : op == ReduceOp::kMax ? std::max(total, x) : total + x;
}

}  // namespace

Status RunConv2D(ByteReader& body, Board& board) {
  const auto node = body.Read<OneInput<Conv2DArgs>>();
  const Conv2DArgs& args = node.args;
  if (args.groups < 1 || args.input[1] % args.groups != 0 || args.output_channels % args.groups != 0) {
    return Invalid("its channels do not divide into %d groups", args.groups);
  }
  const int64_t depth = args.input[1] / args.groups;
  KILN_ASSIGN_OR_RETURN(const Tensor input, board.Read(node.in, Floats(ToShape(args.input))));
  KILN_ASSIGN_OR_RETURN(Tensor result, NewWindowedResult(node.out, args.input, args.output_channels, args.window));
  KILN_ASSIGN_OR_RETURN(const Tensor weights,
                        ReadInline(body, {args.output_channels, depth, args.window.size_y, args.window.size_x}));
  KILN_ASSIGN_OR_RETURN(const Tensor bias, ReadInline(body, {args.output_channels}));

  const int64_t plane = int64_t{args.input[2]} * args.input[3];
  const int64_t taps = int64_t{args.window.size_y} * args.window.size_x;
  float* out = result.mutable_values<float>().data();
  ForEachIndex(result.shape(), [&](const Shape& index) {
    const int64_t first_channel = index[0] * args.input[1] + index[1] / (args.output_channels / args.groups) * depth;
    float sum = bias.values<float>()[index[1]];
    for (int64_t c = 0; c < depth; ++c) {
      const float* x = input.values<float>().data() + (first_channel + c) * plane;
      const float* w = weights.values<float>().data() + (index[1] * depth + c) * taps;
      ForEachTap(args.window, args.input, index, [&](int64_t pixel, int64_t tap) { sum += x[pixel] * w[tap]; });
    }
    *out++ = Clamp(sum, args.clamp);
  });
  return board.Write(node.out, result.bytes());
}

Status RunMatMul(ByteReader& body, Board& board) {
  const auto node = body.Read<TwoInputs<MatMulArgs>>();
  const MatMulArgs& args = node.args;
  KILN_ASSIGN_OR_RETURN(const Tensor a, board.Read(node.a, Floats({args.rows, args.depth})));
  KILN_ASSIGN_OR_RETURN(const Tensor b, board.Read(node.b, Floats({args.depth, args.columns})));
  KILN_ASSIGN_OR_RETURN(const Tensor bias, ReadInline(body, {args.columns}));
  KILN_ASSIGN_OR_RETURN(Tensor result, NewResult(node.out, Floats({args.rows, args.columns})));

  float* out = result.mutable_values<float>().data();
  ForEachIndex(result.shape(), [&](const Shape& index) {
    float sum = bias.values<float>()[index[1]];
    for (int64_t k = 0; k < args.depth; ++k) {
      sum += a.values<float>()[index[0] * args.depth + k] * b.values<float>()[k * args.columns + index[1]];
    }
    *out++ = Clamp(sum, args.clamp);
  });
  return board.Write(node.out, result.bytes());
}

Status RunReduce(ByteReader& body, Board& board) {
  const auto node = body.Read<OneInput<ReduceArgs>>();
  const ReduceArgs& args = node.args;
  if (args.op > ReduceOp::kSum ||
      !std::ranges::equal(args.input, args.output, [](int32_t in, int32_t out) { return out == in || out == 1; })) {
    return Invalid("its operator is undefined, or its shapes do not match");
  }
  KILN_ASSIGN_OR_RETURN(const Tensor input, board.Read(node.in, Floats(ToShape(args.input))));
  KILN_ASSIGN_OR_RETURN(Tensor result, NewResult(node.out, Floats(ToShape(args.output))));

  const std::span<float> totals = result.mutable_values<float>();
  std::ranges::fill(totals, args.initial);
  const Shape strides = BroadcastStrides(result.shape());
  const float* in = input.values<float>().data();
  ForEachIndex(input.shape(), [&](const Shape& index) {
    float& total = totals[Offset(index, strides)];
    total = Combine(args.op, total, *in++);
  });
  if (args.op == ReduceOp::kMean) {
    for (float& total : totals) total *= static_cast<float>(result.size()) / static_cast<float>(input.size());
  }
  return board.Write(node.out, result.bytes());
}

Status RunReduceWindow2D(ByteReader& body, Board& board) {
  const auto node = body.Read<OneInput<ReduceWindowArgs>>();
  const ReduceWindowArgs& args = node.args;
  if (args.op > ReduceOp::kSum) return Invalid("its operator is undefined");
  KILN_ASSIGN_OR_RETURN(const Tensor input, board.Read(node.in, Floats(ToShape(args.input))));
  KILN_ASSIGN_OR_RETURN(Tensor result, NewWindowedResult(node.out, args.input, args.input[1], args.window));

  float* out = result.mutable_values<float>().data();
  ForEachIndex(result.shape(), [&](const Shape& index) {
    const float* x =
        input.values<float>().data() + (index[0] * args.input[1] + index[1]) * args.input[2] * args.input[3];
    float total = args.initial;
    float count = 0;
    ForEachTap(args.window, args.input, index, [&](int64_t pixel, int64_t) {
      total = Combine(args.op, total, x[pixel]);
      ++count;
    });
    *out++ = Clamp(args.op == ReduceOp::kMean ? total / count : total, args.clamp);
  });
  return board.Write(node.out, result.bytes());
}

Status RunSoftmax(ByteReader& body, Board& board) {
  const auto [in, out, args] = body.Read<OneInput<SoftmaxArgs>>();
  KILN_ASSIGN_OR_RETURN(Tensor data, board.Read(in, Floats({args.rows, args.row_length})));
  for (int64_t first = 0; first < data.size(); first += args.row_length) {
    const std::span<float> row = data.mutable_values<float>().subspan(first, args.row_length);
    const float largest = std::ranges::max(row);
    float sum = 0;
    for (float& x : row) {
      x = std::exp((x - largest) * args.beta);
      sum += x;
    }
    for (float& x : row) x /= sum;
  }
  return board.Write(out, data.bytes());
}

}  // namespace kiln::k210::v4
