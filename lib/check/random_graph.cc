// Each step keeps values near 1 in size, so that an error in any of them shows in the outputs.
#include <cmath>
#include <numeric>

#include "check/random.h"
#include "kiln/base/text.h"
#include "kiln/check/check.h"
#include "kiln/ir/ops.h"

namespace kiln {
namespace {

constexpr int64_t kMaxElements = 6000;
constexpr int kMaxDepth = 2;

class Generator {
 public:
  explicit Generator(check::Random& random, int depth = 0) : random_(random), depth_(depth) {}

  Graph Generate() && {
    const Shape shape = {random_.OneIn(12) ? 2 : 1, Channels(), random_.Between(1, 15), random_.Between(1, 15)};
    for (const char* name : {"a", "b"}) {
      values_.push_back(*graph_.AddInput(name, {.shape = shape}, Layout::kNchw));
      if (!random_.OneIn(5)) break;
    }
    if (values_.size() == 2) values_.push_back(*graph_.Add(Binary{Binary::Kind::kSub}, values_));
    const Made first = graph_.Add(Reshape{}, {graph_.Add(Slice{Shape(4), Shape(4, 1), Shape(4, 1)}, {values_[0]})});
    condition_ = *graph_.Add(Compare{Compare::Kind::kLess}, {first, graph_.AddConstant(Tensor::Of<float>({}, {0}))});
    for (int64_t steps = random_.Between(2, 10); steps > 0;) steps -= TryStep() ? 1 : 0;
    graph_.AddOutput("y", values_.back()).IgnoreError();
    if (random_.OneIn(3)) graph_.AddOutput("z", random_.Pick(values_)).IgnoreError();
    graph_.EraseIdleState();
    graph_.EraseDeadNodes();
    return std::move(graph_);
  }

 private:
  using Made = StatusOr<Value*>;

  // The type rules decide what is valid, so steps are drawn freely and invalid ones dropped.
  bool TryStep() {
    const Made value = Step(random_.OneIn(5) ? random_.Pick(values_) : values_.back());
    if (!value.ok()) return false;
    const int64_t count = (*value)->type().element_count();
    if (depth_ > 0 ? (*value)->shape() != values_[0]->shape() : count == 0 || count > kMaxElements) return false;
    values_.push_back(*value);
    return true;
  }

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
    return graph_.Add(Reshape{{batch, outputs, 1, 1}}, {random_.OneIn(3) ? scores : Activate(scores)});
  }

  Made Attend(Value* x) {
    const Shape& s = x->shape();
    const Made rows = graph_.Add(Reshape{{s[0] * s[1], s[2], s[3]}}, {x});
    const Made bounded = graph_.Add(Clamp{{-0.5, 0.5}}, {rows});
    const Made scores = graph_.Add(MatMul{}, {bounded, graph_.Add(Transpose{{0, 2, 1}}, {bounded})});
    return graph_.Add(Reshape{s}, {graph_.Add(MatMul{}, {graph_.Add(Softmax{2}, {scores}), rows})});
  }

  Value* Parameter(const TensorType& type) { return *graph_.AddInput(Formatted("in%d", graph_.id_limit()), type); }
  void Give(const Made& value) { graph_.AddOutput(Formatted("out%d", graph_.id_limit()), value).IgnoreError(); }
  Made Apply(Binary::Kind kind, const Made& a, const Made& b) { return graph_.Add(Binary{kind}, {a, b}); }
  Made Apply(Unary::Kind kind, const Made& x) { return graph_.Add(Unary{kind}, {x}); }
  Value* Integer(int64_t value) { return graph_.AddConstant(Tensor::Of<int64_t>({}, {value})); }

  // A delay, an integrator, or a window that slides along an axis.
  Made Remember(Value* x) {
    if (depth_ > 0) return x;
    const int64_t kind = random_.Between(0, 2), axis = Axis();
    Shape shape = x->shape();
    if (kind == 2) shape[axis] = random_.Between(1, 4);
    Value* const past = Parameter({.shape = shape});
    Made result = past, next = x;
    if (kind == 1) {
      result = next = Apply(Binary::Kind::kAdd, Apply(Binary::Kind::kMul, past, Constant(Shape(4, 1), 0.5)), x);
    } else if (kind == 2) {
      Slice newest = Slice::Whole(shape);
      newest.start[axis] = x->shape()[axis];
      result = graph_.Add(Concat{axis}, {past, x});
      next = graph_.Add(newest, {result});
    }
    Give(next);
    const Tensor initial = random_.OneIn(2) ? Tensor(past->type()) : random_.Uniform(shape);
    KILN_RETURN_IF_ERROR(graph_.MakeState(past->producer(), *graph_.outputs().back(), initial));
    return result;
  }

  // A body: takes a value and the condition, and after a few random steps gives a value of the same shape.
  Value* Chain(const Value* x) {
    values_ = {Parameter(x->type())};
    condition_ = Parameter({DType::kBool});
    for (int64_t steps = random_.Between(0, 3); steps > 0;) steps -= TryStep() ? 1 : 0;
    return values_.back();
  }

  Made Branch(Value* x) {
    If op;
    for (Subgraph* branch : {&op.then_branch, &op.else_branch}) {
      Generator body(random_, depth_ + 1);
      body.Give(body.Chain(x));
      *branch = Subgraph(std::move(body.graph_));
    }
    return graph_.Add(op, {condition_, x, condition_});
  }

  Made Repeat(Value* x) {
    Generator body(random_, depth_ + 1);
    body.Parameter(Loop::IndexType());
    const Made next = body.Apply(Unary::Kind::kTanh, body.Chain(x));
    body.Give(next);
    const bool stacks = random_.OneIn(2);
    if (stacks) body.Give(random_.Pick(body.values_));
    const int64_t trips = random_.Between(1, 3);
    KILN_ASSIGN_OR_RETURN(Value* last, graph_.Add(Loop{Subgraph(std::move(body.graph_)), 1, trips}, {x, condition_}));
    if (!stacks) return last;
    const Made rows = graph_.Add(Reduce{Reduce::Kind::kMean, {0}}, {last->producer().result(1)});
    return Apply(Binary::Kind::kSub, last, graph_.Add(Reshape{x->shape()}, {rows}));
  }

  // A while loop, which does not iterate if the condition is false.
  Made RepeatWhile(Value* x) {
    Generator body(random_, depth_ + 1);
    Value* const index = body.Parameter(Loop::IndexType());
    body.Parameter({DType::kBool});
    body.Give(body.graph_.Add(Compare{Compare::Kind::kLess}, {index, body.Integer(random_.Between(0, 2))}));
    body.Give(body.Apply(Unary::Kind::kTanh, body.Chain(x)));
    KILN_ASSIGN_OR_RETURN(Value* goes_on,
                          graph_.Add(Loop{Subgraph(std::move(body.graph_)), 2}, {condition_, x, condition_}));
    return goes_on->producer().result(1);
  }

  // The body of an RNN, GRU or LSTM, for 1, 3 or 4 gates. It gives the states, and then the hidden one again.
  void Cell(int64_t gates, const TensorType& state, const TensorType& sequence) {
    using enum Binary::Kind;
    Value *const index = Parameter(Loop::IndexType()), *const hidden = Parameter(state);
    Value* const memory = gates == 4 ? Parameter(state) : nullptr;
    const Made row = graph_.Add(Gather{0}, {Parameter(sequence), index});
    const auto sum = [&](const Made& recurring) {
      const int64_t units = state.shape[1];
      const Made of_row = graph_.Add(Dense{}, {row, Weights({units, sequence.shape[2]}), Constant({units}, 0.5)});
      return Apply(kAdd, of_row, graph_.Add(Dense{}, {recurring, Weights({units, units}), Constant({units}, 0.5)}));
    };
    const auto gated = [&](const Made& value) { return Apply(kMul, Apply(Unary::Kind::kSigmoid, sum(hidden)), value); };
    Made next = Apply(Unary::Kind::kTanh, sum(gates == 3 ? gated(hidden) : hidden)), cell = memory;
    if (gates == 3) next = Apply(kAdd, next, gated(Apply(kSub, hidden, next)));
    if (gates == 4) {
      const Made kept = gated(memory);
      cell = Apply(kAdd, kept, gated(next));
      next = gated(Apply(Unary::Kind::kTanh, cell));
    }
    Give(next);
    if (gates == 4) Give(cell);
    Give(next);
  }

  // The channels are the time steps.
  Made Recur(Value* x) {
    const Shape& s = x->shape();
    const auto gates = random_.Pick<int64_t>({1, 3, 4});
    std::vector<Value*> operands = {Constant({s[2], Channels()})};
    if (gates == 4) operands.push_back(Constant(operands[0]->shape()));
    KILN_ASSIGN_OR_RETURN(operands.emplace_back(), graph_.Add(Reshape{{s[0] * s[1], s[2], s[3]}}, {x}));
    Generator body(random_, depth_ + 1);
    body.Cell(gates, operands[0]->type(), operands.back()->type());
    const Loop layer{Subgraph(std::move(body.graph_)), std::ssize(operands) - 1, s[0] * s[1]};
    KILN_ASSIGN_OR_RETURN(Value* last, graph_.Add(layer, operands));
    return graph_.Add(Reshape{{s[0], s[1], s[2], last->shape()[1]}}, {&last->producer().results().back()});
  }

  Made Spectrum(Value* x) {
    const Shape& s = x->shape();
    const int64_t parts = s[3] % 2 == 0 && random_.OneIn(2) ? 2 : 1, length = s[3] / parts;
    const int64_t bins = random_.Between(1, length);
    const Made spectrum = graph_.Add(Fft{bins}, {graph_.Add(Reshape{{s[0] * s[1] * s[2], length, parts}}, {x})});
    const Tensor scale = Tensor::Of<float>(Shape(4, 1), {1 / std::sqrt(static_cast<float>(length))});
    return Apply(Binary::Kind::kMul, graph_.Add(Reshape{{s[0], s[1], s[2], 2 * bins}}, {spectrum}),
                 graph_.AddConstant(scale));
  }

  Made Step(Value* x) {
    switch (random_.Between(0, 25)) {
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
      case 16:
        return Remember(x);
      case 17: {
        using G = Generator;
        const auto step = random_.Pick(std::vector{&G::Branch, &G::Repeat, &G::RepeatWhile, &G::Recur, &G::Spectrum});
        return depth_ < kMaxDepth ? (this->*step)(x) : x;
      }
      default:
        return Convolve(x);
    }
  }

  check::Random& random_;
  int depth_;  // How many branches and loops the graph is in.
  Graph graph_;
  std::vector<Value*> values_;
  Value* condition_ = nullptr;  // Whether the network's first input value is negative.
};

}  // namespace

Graph RandomGraph(uint64_t seed) {
  check::Random random(seed);
  return Generator(random).Generate();
}

}  // namespace kiln
