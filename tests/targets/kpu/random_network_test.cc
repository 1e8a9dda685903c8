// Seeded random networks over odd sizes, strides and paddings: the simulated kmodel against the float graph.
#include "targets/kpu/kpu_support.h"

namespace kiln::test {
namespace {

class NetworkMaker {
 public:
  TestGraph Make() && {
    Value* x = g_.In({1, RandomInt(1, 4), RandomInt(5, 34), OneOf({RandomInt(5, 20), RandomInt(5, 70)})});
    x = Convolution(x, RandomInt(4, 16), OneOf({1, 2}));
    for (int64_t left = RandomInt(2, 5); left > 0; --left) {
      x = Block(x);
      if (RandomInt(0, 9) == 0) g_.Out(Convolution(x, 16, 1));
    }
    g_.Out(g_.Conv(x, 48, Same(1)));
    return std::move(g_);
  }

 private:
  static WindowAxis Padded(WindowAxis axis, int64_t size) {
    const int64_t kind = RandomInt(0, 2);
    if (kind == 0 && axis.extent() % 2 == 1) axis.pad_before = axis.pad_after = axis.extent() / 2;
    if (kind == 1 || axis.extent() > size + axis.pad_before + axis.pad_after) axis.PadToSame(size);
    return axis;
  }

  Value* Convolution(Value* x, int64_t outputs, int64_t stride, int64_t groups = 1) {
    const WindowAxis axis{OneOf({1, 2, 3, 3, 3, 5}), stride, OneOf({1, 1, 1, 2})};
    return g_.Conv(x, outputs, {{Padded(axis, x->shape()[2]), Padded(axis, x->shape()[3])}, groups});
  }

  // Gives the size that any other of the same stride does.
  Value* SameSize(Value* x, int64_t outputs, int64_t stride) {
    Conv2D conv = Same(OneOf({1, 3, 5}), stride);
    if (RandomInt(0, 1) == 0) {
      conv.window.y.PadToSame(x->shape()[2]);
      conv.window.x.PadToSame(x->shape()[3]);
    }
    return g_.Conv(x, outputs, conv);
  }

  Value* Activated(Value* x) {
    switch (RandomInt(0, 4)) {
      case 0:
        return g_.Relu(x);
      case 1:
        return g_.Add(Unary{Unary::Kind::kTanh}, {x});
      case 2:
        return g_.Add(Binary{Binary::Kind::kPRelu}, {x, g_.RandomConst({1, OneOf({1, x->shape()[1]}), 1, 1}, 0.4F)});
      default:
        return x;
    }
  }

  Value* Block(Value* x) {
    const Shape shape = x->shape();
    const int64_t channels = RandomInt(3, 20);
    const int64_t stride = OneOf({1, 1, 2});
    switch (RandomInt(0, 7)) {
      case 0:
        return Activated(Convolution(x, shape[1], stride, shape[1]));
      case 1:
        return Activated(g_.Sum(SameSize(Activated(SameSize(x, channels, 1)), shape[1], 1), x));
      case 2:
        return g_.Sum(SameSize(x, channels, stride), SameSize(x, channels, stride));
      case 3:
        return g_.Add(Concat{1}, {Activated(SameSize(x, channels, stride)), stride == 1 ? x : SameSize(x, 3, stride)});
      case 4: {
        const WindowAxis axis{OneOf({2, 3}), stride};
        return g_.Add(Pool2D{Pool2D::Kind::kMax, {Padded(axis, shape[2]), Padded(axis, shape[3])}}, {x});
      }
      case 5: {
        Take take{1};
        for (int64_t c = 0; c < channels; ++c) take.indices.push_back(RandomInt(0, shape[1] - 1));
        return g_.Add(take, {x});
      }
      case 6:
        return g_.Add(Pad{{0, RandomInt(0, 2), RandomInt(0, 2), 0}, {0, 1, 0, RandomInt(0, 2)}}, {x});
      default:
        return Activated(Convolution(x, channels, OneOf({1, 2, 2, 3})));
    }
  }

  TestGraph g_;
};

// At a tie the two may round an input apart, which a deep network spreads. So the inputs are moved onto their steps.
Error AgainstLoweredGraph(const KpuRun& run) {
  const Value* input = run.lowered.inputs()[0]->result();
  const Node& reader = *input->uses()[0].node;
  if (input->type().quantization || !reader.is<Convert>()) return run.Against(run.lowered);
  const std::vector inputs = {Dequantize(Quantize(run.inputs[0], reader.result()->type()))};
  const TensorType& taken = run.artifact.info.inputs[0].type;
  return {RunFile(run.artifact.bytes, taken.quantization ? std::vector{Quantize(inputs[0], taken)} : inputs),
          Must(Evaluate(run.lowered, inputs))};
}

}  // namespace

TEST_CASE("kpu: random networks give the float graph's results") {
  int on_kpu = 0;
  constexpr int kNetworks = 120;
  for (int trial = 0; trial < kNetworks; ++trial) {
    const TestGraph g = NetworkMaker().Make();
    INFO("network " << trial << "\n" << ToText(g.graph));
    const KpuRun run(g.graph);
    // Up to a dozen roundings, each of about a third of a step, lie between input and output. One wrong row or column
    // of a map gives errors of a quarter of the range.
    const Error error = run.Against(g.graph);
    CHECK(error.rms < 0.02);
    CHECK(error.largest < 0.08);
    CHECK(AgainstLoweredGraph(run).rms < 0.1 * kStep);
    on_kpu += std::ranges::count(run.artifact.info.steps, "upload", &StepInfo::op) == 1 ? 1 : 0;
  }
  // Of the rest, which come back to the KPU, most have a stride of 3.
  CHECK(on_kpu > kNetworks * 3 / 4);
}

}  // namespace kiln::test
