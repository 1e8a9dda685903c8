// Each step keeps values near 1 in size, so that an error in any of them shows in the outputs.
#include <cmath>
#include <numeric>

#include "check/random.h"
#include "kiln/check/check.h"
#include "kiln/ir/ops.h"

namespace kiln {
namespace {

constexpr int64_t kMaxElements = 6000;

class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  Graph Generate() && {
    const Shape shape = {random_.OneIn(12) ? 2 : 1, Channels(), random_.Between(1, 15), random_.Between(1, 15)};
    for (const char* name : {"a", "b"}) {
      values_.push_back(*graph_.AddInput(name, {.shape = shape}, Layout::kNchw));
      if (!random_.OneIn(5)) break;
    }
    if (values_.size() == 2) values_.push_back(*graph_.Add(Binary{Binary::Kind::kSub}, values_));
    for (int64_t steps = random_.Between(2, 10); steps > 0;) {
      // The type rules decide what is valid, so a step may be drawn without a thought for them.
      const StatusOr<Value*> value = Step(random_.OneIn(5) ? random_.Pick(values_) : values_.back());
      if (!value.ok() || (*value)->type().element_count() > kMaxElements || (*value)->type().element_count() == 0) {
        continue;
      }
      values_.push_back(*value);
      --steps;
    }
    graph_.AddOutput("y", values_.back()).IgnoreError();
    if (random_.OneIn(3)) graph_.AddOutput("z", random_.Pick(values_)).IgnoreError();
    graph_.EraseDeadNodes();
    return std::move(graph_);
  }

 private:
  using Made = StatusOr<Value*>;

  int64_t Channels() { return random_.OneIn(3) ? random_.Pick<int64_t>({8, 16, 24, 32}) : random_.Between(1, 19); }
  int64_t Axis() { return random_.Between(1, 3); }
  Value* Constant(const Shape& shape, float limit = 1) { return graph_.AddConstant(random_.Uniform(shape, limit)); }
  Value* Weights(const Shape& shape) {
    return Constant(shape, std::sqrt(4.0F * static_cast<float>(shape[0]) / static_cast<float>(ElementCount(shape))));
  }

  Window RandomWindow(bool may_dilate) {
    const auto size = random_.Pick<int64_t>({1, 1, 2, 3, 3, 3, 5});
    Window window = Window::Square({size, random_.OneIn(4) ? 2 : 1, 1, size / 2, size / 2});
    for (WindowAxis* axis : {&window.y, &window.x}) {
      if (!random_.OneIn(5)) continue;
      axis->size = random_.Between(1, 4);
      axis->stride = random_.Between(1, 3);
      axis->dilation = may_dilate ? random_.Between(1, 2) : 1;
      axis->pad_before = random_.Between(0, axis->size - 1);
      axis->pad_after = random_.Between(0, axis->size - 1);
    }
    return window;
  }

  Made Convolve(Value* x) {
    const int64_t channels = x->shape()[1];
    const auto groups = random_.Pick<int64_t>({1, 1, 1, channels, channels, std::gcd(channels, 2)});
    const int64_t outputs =
        groups > 1 ? channels * (random_.OneIn(6) ? 2 : 1) : random_.Pick<int64_t>({channels, Channels()});
    const Window window = RandomWindow(true);
    const Made y =
        graph_.Add(Conv2D{window, groups},
                   {x, Weights({outputs, channels / groups, window.y.size, window.x.size}), Constant({outputs}, 0.5)});
    return random_.OneIn(2) ? Activate(y) : y;
  }

  Made Activate(const Made& x) {
    using enum Unary::Kind;
    if (random_.OneIn(2)) return graph_.Add(Clamp{random_.Pick<Range>({Range::Relu(), {0, 6}, {-0.5, 0.75}})}, {x});
    return graph_.Add(Unary{random_.Pick<Unary::Kind>({kAbs, kNeg, kSigmoid, kSilu, kHardSwish, kGelu, kTanh})}, {x});
  }

  // A constant, a summary of `x`, `x` itself, or an earlier value that it broadcasts with.
  Made Partner(Value* x) {
    Shape shape = x->shape();
    switch (random_.Between(0, 4)) {
      case 0:
        for (int64_t& size : shape) size = random_.OneIn(2) ? size : 1;
        return Constant(shape);
      case 1:
        return graph_.Add(Reduce{Reduce::Kind::kMax, {2, 3}}, {x});
      default:
        std::vector<Value*> alike;
        std::ranges::copy_if(values_, std::back_inserter(alike), [&](Value* v) { return v->shape() == shape; });
        return random_.Pick(alike);
    }
  }

  Made Combine(Value* x) {
    using enum Binary::Kind;
    const Binary op{random_.Pick<Binary::Kind>({kAdd, kAdd, kAdd, kSub, kMul, kMin, kMax})};
    Made other = Partner(x);
    if (op.kind == kMul) other = graph_.Add(Clamp{{-1, 1}}, {other});
    return random_.OneIn(2) ? graph_.Add(op, {x, other}) : graph_.Add(op, {other, x});
  }

  Made Narrow(Value* x) {
    const int64_t axis = Axis(), size = x->shape()[axis];
    if (random_.OneIn(5)) return graph_.Add(Slice::Reversing(x->shape(), axis), {x});
    Slice slice = Slice::Whole(x->shape());
    slice.start[axis] = random_.Between(0, size / 2);
    slice.step[axis] = random_.Between(1, 2);
    slice.shape[axis] = random_.Between(1, CeilDiv(size - slice.start[axis], slice.step[axis]));
    return graph_.Add(slice, {x});
  }

  Made Surround(Value* x) {
    Pad pad{Shape(4), Shape(4), random_.OneIn(3) ? 0.5F : 0.0F};
    for (size_t axis = random_.OneIn(4) ? 1 : 2; axis < 4; ++axis) {
      pad.before[axis] = random_.Between(0, 2);
      pad.after[axis] = random_.Between(0, 2);
    }
    return graph_.Add(pad, {x});
  }

  Made Upsample(Value* x) {
    const bool nearest = random_.OneIn(2);
    Made y = x;
    for (const int64_t axis : {2, 3}) {
      const int64_t size = x->shape()[axis];
      Take take{axis, {}};
      Resample linear{axis, 2, {}, {}};
      for (int64_t i = 0; i < 2 * size; ++i) {
        take.indices.push_back(i / 2);
        linear.indices.insert(linear.indices.end(), {i / 2, std::clamp(i / 2 + i % 2 * 2 - 1, int64_t{0}, size - 1)});
        linear.weights.insert(linear.weights.end(), {0.75, 0.25});
      }
      y = graph_.Add(nearest ? Op(take) : Op(linear), {y});
    }
    return y;
  }

  Made Shuffle(Value* x) {
    const Shape& s = x->shape();
    const Made split = graph_.Add(Reshape{{s[0], 2, s[1] / 2, s[2], s[3]}}, {x});
    return graph_.Add(Reshape{s}, {graph_.Add(Transpose{{0, 2, 1, 3, 4}}, {split})});
  }

  Made Classify(Value* x) {
    const int64_t batch = x->shape()[0], depth = x->type().element_count() / batch, outputs = Channels();
    const Made rows = graph_.Add(Reshape{{batch, depth}}, {x});
    const Made scores = graph_.Add(Dense{}, {rows, Weights({outputs, depth}), Constant({outputs}, 0.5)});
    return graph_.Add(Reshape{{batch, outputs, 1, 1}}, {scores});
  }

  Made Attend(Value* x) {
    const Shape& s = x->shape();
    const Made rows = graph_.Add(Reshape{{s[0] * s[1], s[2], s[3]}}, {x});
    const Made bounded = graph_.Add(Clamp{{-0.5, 0.5}}, {rows});
    const Made scores = graph_.Add(MatMul{}, {bounded, graph_.Add(Transpose{{0, 2, 1}}, {bounded})});
    return graph_.Add(Reshape{s}, {graph_.Add(MatMul{}, {graph_.Add(Softmax{2}, {scores}), rows})});
  }

  Made Step(Value* x) {
    switch (random_.Between(0, 23)) {
      case 0:
      case 1:
        return graph_.Add(Pool2D{random_.OneIn(2) ? Pool2D::Kind::kMax : Pool2D::Kind::kMean, RandomWindow(false)},
                          {x});
      case 2:
        return Activate(x);
      case 3:
      case 4:
      case 5:
      case 6:
        return Combine(x);
      case 7:
        return graph_.Add(Concat{random_.OneIn(3) ? Axis() : 1}, {x, Partner(x)});
      case 8:
        return Narrow(x);
      case 9:
        return Surround(x);
      case 10:
        return graph_.Add(Transpose{random_.Pick<Permutation>({NchwToNhwc(), NhwcToNchw(), {0, 1, 3, 2}})}, {x});
      case 11:
        return Upsample(x);
      case 12:
        return Shuffle(x);
      case 13:
        return graph_.Add(Reduce{random_.OneIn(2) ? Reduce::Kind::kMean : Reduce::Kind::kMax,
                                 random_.Pick<Shape>({{2, 3}, {1}, {3}})},
                          {x});
      case 14:
        return graph_.Add(random_.OneIn(2) ? Op(Softmax{Axis()}) : Op(LayerNorm{Axis(), 0.5}), {x});
      case 15:
        return random_.OneIn(2) ? Classify(x) : Attend(x);
      default:
        return Convolve(x);
    }
  }

  check::Random random_;
  Graph graph_;
  std::vector<Value*> values_;
};

}  // namespace

Graph RandomGraph(uint64_t seed) { return Generator(seed).Generate(); }

}  // namespace kiln
