#pragma once

#include "support.h"

namespace kiln::test {

/// Maps of 72 elements, whose axes it shuffles and regroups freely. Every number is a small multiple of a power of two,
/// so that float arithmetic is exact, and no rounding can be tipped by the order of a sum.
class RandomGraph {
 public:
  TestGraph g;

  explicit RandomGraph(bool rounds = true) : rounds_(rounds) {
    values_.push_back(g.In({1, 3, 4, 6}));
    for (int64_t ops = RandomInt(2, 12); ops > 0; --ops) values_.push_back(Step(Recent()));
    g.Out(values_.back());
    g.Out(Recent());
  }

  static Tensor SmallNumbers(const Shape& shape) {
    return CastTo(CastTo(Random({.shape = shape}, 2.9F), DType::kInt8), DType::kFloat32);
  }

 private:
  Value* Recent() { return values_[RandomInt(std::max<int64_t>(std::ssize(values_) - 2, 0), std::ssize(values_) - 1)]; }

  Value* Broadcastable(Shape shape) {
    for (int64_t& size : shape) size = RandomInt(0, 2) == 0 ? size : 1;
    return g.Const(SmallNumbers(shape));
  }

  Value* Conv(Value* x) {
    const int64_t channels = x->shape()[1];
    const Conv2D conv = Same(RandomInt(0, 1) * 2 + 1, 1, RandomInt(0, 1) == 0 ? 1 : channels);
    Tensor weights = SmallNumbers({channels, channels / conv.groups, conv.window.y.size, conv.window.x.size});
    if (RandomInt(0, 1) == 0)
      weights = Quantize(weights, {DType::kInt8, weights.shape(), Quantization::PerTensor(0.5, 0)});
    return g.Add(Clamp{{-40, 40}}, {g.Add(conv, {x, g.Const(weights), g.Const(SmallNumbers({channels}))})});
  }

  Value* Step(Value* x) {
    const Shape shape = x->shape();
    const auto kind =
        std::array{Binary::Kind::kAdd, Binary::Kind::kSub, Binary::Kind::kMul, Binary::Kind::kMax}[RandomInt(0, 3)];
    const int64_t axis = RandomInt(0, 3);
    Permutation permutation;
    for (int64_t i = 0; i < 4; ++i) permutation.insert(permutation.begin() + RandomInt(0, i), i);
    switch (RandomInt(0, rounds_ ? 10 : 8)) {
      case 0:
        return g.Add(Transpose{permutation}, {x});
      case 1:
        return g.Add(Reshape{Permute(shape, permutation)}, {x});
      case 2:
        return Conv(x);
      case 3:
        return g.Add(Binary{kind}, RandomInt(0, 1) == 0 ? std::vector{x, Broadcastable(shape)}
                                                        : std::vector{Broadcastable(shape), x});
      case 4:
        return g.Add(Binary{Binary::Kind::kSub}, {x, g.Add(Reshape{shape}, {Recent()})});
      case 5:
        return g.Add(Clamp{{-3, static_cast<float>(RandomInt(0, 9))}}, {x});
      case 6:
        return g.Add(Convert{}, {x});
      case 7:
        return g.Add(Slice::Reversing(shape, axis), {x});
      case 8: {
        Pad pad{Shape(4), Shape(4), static_cast<float>(RandomInt(0, 1))};
        pad.before[axis] = 1;
        return g.Add(Slice::Whole(shape), {RandomInt(0, 1) == 0 ? g.Add(pad, {x}) : g.Add(Concat{axis}, {Conv(x), x})});
      }
      default:
        return g.Rounded(g.Add(Convert{}, {x}), RandomInt(0, 1) == 0 ? 0.25 : 2, static_cast<int32_t>(RandomInt(0, 1)));
    }
  }

  bool rounds_;
  std::vector<Value*> values_;
};

}  // namespace kiln::test
