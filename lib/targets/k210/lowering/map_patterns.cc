// Patterns that find feature maps and convolutions behind reshapes, transposes and slices.
#include <algorithm>
#include <numeric>

#include "runtime/k210/timing.h"
#include "targets/k210/lowering/layer.h"
#include "targets/k210/lowering/matchers.h"
#include "targets/k210/lowering/passes.h"

namespace kiln::k210::lowering {
namespace {

constexpr int64_t kSharedWeightBytes = 512 << 10;

// The nodes that only rearrange one operand on the way to `value`, last first.
std::vector<Node*> Rearrangements(const Value* value) {
  std::vector<Node*> chain;
  for (;; value = chain.back()->input()) {
    Node& node = value->producer();
    const bool moves = node.is<Reshape>() || node.is<Transpose>() || node.is<Slice>() || node.is<Take>();
    if (!moves || node.input()->type().quantization != value->type().quantization) return chain;
    chain.push_back(&node);
  }
}

// For each element at the end of the chain, its index at the start.
StatusOr<std::vector<int64_t>> Trace(std::span<Node* const> chain) {
  Tensor indices(TensorType{DType::kInt64, chain.back()->input()->shape()});
  std::iota(indices.mutable_values<int64_t>().begin(), indices.mutable_values<int64_t>().end(), 0);
  for (size_t i = chain.size(); i-- > 0;) {
    const TensorType type{DType::kInt64, chain[i]->result()->shape()};
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> results, chain[i]->op().Evaluate({&indices, 1}, {&type, 1}));
    indices = results[0];
  }
  return std::vector<int64_t>(indices.values<int64_t>().begin(), indices.values<int64_t>().end());
}

// A chain of moves from map to map that only selects channels => take. ShuffleNet's split is five ops of rank 3 to 5.
Match RecognizeChannelPick(NodeRef<Reshape> root, Rewriter& rewriter) {
  if (!IsMap(root.result())) return NoMatch("the result is not a map");
  std::vector<Node*> chain = Rearrangements(root.result());
  const auto start = std::ranges::find_if(chain, [&](const Node* node) {
    return IsMap(node->input()) &&
           std::equal(root->shape.begin() + 2, root->shape.end(), node->input()->shape().begin() + 2);
  });
  if (start == chain.end()) return NoMatch("it does not come from a map of its size");
  chain.erase(start + 1, chain.end());
  KILN_ASSIGN_OR_RETURN(const std::vector<int64_t> indices, Trace(chain));
  const int64_t pixels = root->shape[2] * root->shape[3];
  Take take{1};
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    if (i % pixels == 0) take.indices.push_back(indices[i] / pixels);
    if (indices[i] != take.indices.back() * pixels + i % pixels) return NoMatch("pixels move");
  }
  return rewriter.Replace(root, rewriter.Add(take, {chain.back()->input()}));
}

bool IsWorthTheCopies(NodeRef<Dense> dense) {
  const int64_t inputs = dense.input()->type().element_count();
  const int64_t outputs = dense.result()->type().element_count();
  const int64_t canvas = std::max(outputs, dense.result()->shape()[1] * kMinSide * kMinSide);
  const double kpu = KpuMicroseconds({}) + CpuMicroseconds(CpuWork::kUpload, inputs) +
                     CpuMicroseconds(CpuWork::kDownload, canvas) + CpuMicroseconds(CpuWork::kConvert, inputs + outputs);
  return kpu < CpuMicroseconds(CpuWork::kMultiplyAdd, outputs * dense.input()->shape()[1]);
}

// dense(flatten(map)) => a convolution whose window is the whole map. Any other dense layer is a 1x1 convolution, with
// a pixel for each row of its input.
Match DenseToConvolution(NodeRef<Dense> dense, Rewriter& rewriter) {
  if (!HasConstantWeights(dense)) return NoMatch("the weights are not constants");
  const Tensor& weights = *dense.weights()->constant();
  const std::optional<Quantization>& scales = weights.type().quantization;
  if (scales && scales->per_axis() && scales->axis != 0) return NoMatch("the weights' scales lie along the inputs");
  if (!FollowsConvolution(dense.input()) && !IsWorthTheCopies(dense)) return NoMatch("the CPU is faster");
  // The CPU of a kmodel v4 stores shared weights once, but each KPU layer has its own copy. An unrolled recurrent layer
  // would need one for each iteration.
  if (const int64_t uses = std::ssize(dense.weights()->uses());
      uses > 4 && uses * weights.size() > kSharedWeightBytes) {
    return NoMatch("the copies of its weights would be too large");
  }
  const int64_t rows = dense.input()->shape()[0];
  const int64_t depth = weights.shape()[1];
  const int64_t outputs = weights.shape()[0];

  int64_t width = std::min(rows, kLineBytes);
  while (rows % width != 0) --width;
  Conv2D conv{.clamp = dense->clamp};
  Shape shape = {1, depth, rows / width, width};
  std::vector<int64_t> columns(depth);
  std::iota(columns.begin(), columns.end(), 0);
  Value* map = nullptr;

  std::vector<Node*> chain = Rearrangements(dense.input());
  chain.erase(
      std::ranges::find_if(chain, [](const Node* node) { return !node->is<Reshape>() && !node->is<Transpose>(); }),
      chain.end());
  while (!chain.empty() && !IsMap(chain.back()->input())) chain.pop_back();
  constexpr int64_t kLargestFlattened = 32;  // Beyond it, so many shifts would be slower than a copy through the CPU.
  if (rows == 1 && !chain.empty() &&
      std::max(chain.back()->input()->shape()[2], chain.back()->input()->shape()[3]) <= kLargestFlattened) {
    map = chain.back()->input();
    shape = map->shape();
    conv.window = {{shape[2]}, {shape[3]}};
    KILN_ASSIGN_OR_RETURN(const std::vector<int64_t> indices, Trace(chain));
    for (int64_t i = 0; i < depth; ++i) columns[indices[i]] = i;
  } else {
    KILN_ASSIGN_OR_RETURN(map, rewriter.Add(Reshape{shape}, {rewriter.Add(Transpose{{1, 0}}, {dense.input()})}));
  }
  Value* kernel =
      rewriter.Constant(SelectColumns(weights, columns, {outputs, shape[1], conv.window.y.size, conv.window.x.size}));
  const StatusOr<Value*> result = rewriter.StoreAs(rewriter.Add(conv, {map, kernel, dense.bias()}),
                                                   dense.result()->type().WithShape({1, outputs, rows / width, width}));
  return rewriter.Replace(dense, rewriter.Add(Transpose{{1, 0}}, {rewriter.Add(Reshape{{outputs, rows}}, {result})}));
}

// A maximum or mean over all rows and columns => a pool.
Match ReduceToPool(NodeRef<Reduce> reduce, Rewriter& rewriter) {
  const Shape& shape = reduce.input()->shape();
  if (!IsMap(reduce.input()) || reduce.result()->shape() != Shape{1, shape[1], 1, 1})
    return NoMatch("not over a map's pixels");
  if (reduce->kind != Reduce::Kind::kMean && reduce->kind != Reduce::Kind::kMax) return NoMatch("no pool does that");
  if (!FollowsConvolution(reduce.input())) return NoMatch("the map is not on the KPU");
  const Pool2D pool{reduce->kind == Reduce::Kind::kMax ? Pool2D::Kind::kMax : Pool2D::Kind::kMean,
                    {{shape[2]}, {shape[3]}}};
  return rewriter.Replace(reduce, rewriter.Add(pool, {reduce.input()}));
}

// conv(space_to_depth(x)) => conv(x) with twice the kernel and stride, where space to depth is a concat of strided
// slices. So YOLO's focus layer reads the pixels themselves.
Match MergeSpaceToDepth(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  const NodeRef<Concat> concat = FusibleProducer<Concat>(conv.input());
  if (!concat || concat->axis != 1 || conv->groups != 1 || !HasConstantWeights(conv) ||
      conv.weights()->type().quantization) {
    return NoMatch("not a float convolution of joined channels");
  }
  const NodeRef<Slice> first_part = Producer<Slice>(concat.input());
  if (!first_part || !IsMap(first_part.input())) return NoMatch("the parts are not slices of a map");
  const Shape& source = first_part.input()->shape();
  const auto is_phase = [&](const Value* part) {
    const NodeRef<Slice> slice = Producer<Slice>(part);
    return slice && slice.input() == first_part.input() &&
           part->type().quantization == first_part.input()->type().quantization &&
           std::ranges::all_of(std::array{2, 3}, [&](size_t axis) {
             return slice->step[axis] == 2 && slice->start[axis] < 2 && 2 * slice->shape[axis] == source[axis];
           });
  };
  if (!std::ranges::all_of(concat.node().inputs(), is_phase))
    return NoMatch("the parts are not every other pixel of one map");

  Conv2D merged = *conv;
  for (WindowAxis* axis : {&merged.window.y, &merged.window.x}) {
    if (axis->dilation != 1) return NoMatch("it is dilated");
    *axis = {2 * axis->size, 2 * axis->stride, 1, 2 * axis->pad_before, 2 * axis->pad_after};
  }
  const Tensor& weights = *conv.weights()->constant();
  Tensor spread(TensorType{.shape = {weights.shape()[0], source[1], merged.window.y.size, merged.window.x.size}});
  std::vector<std::array<int64_t, 3>> origins;  // For each channel of the concat: its channel, row and column in x.
  for (const Value* part : concat.node().inputs()) {
    const Slice& slice = *Producer<Slice>(part);
    for (int64_t c = 0; c < slice.shape[1]; ++c)
      origins.push_back({slice.start[1] + c * slice.step[1], slice.start[2], slice.start[3]});
  }
  const Shape strides = Strides(spread.shape());
  const float* weight = weights.values<float>().data();
  ForEachIndex(weights.shape(), [&](const Shape& index) {
    const auto [channel, y, x] = origins[index[1]];
    spread.mutable_values<float>()[Offset({index[0], channel, 2 * index[2] + y, 2 * index[3] + x}, strides)] +=
        *weight++;
  });
  return rewriter.Replace(conv,
                          rewriter.Rebuild(conv, merged, {first_part.input(), rewriter.Constant(spread), conv.bias()}));
}

}  // namespace

std::vector<Pattern> MapPatterns() {
  return {RecognizeChannelPick, DenseToConvolution, ReduceToPool, MergeSpaceToDepth};
}

}  // namespace kiln::k210::lowering
