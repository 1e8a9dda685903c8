#include "quantize/equalize.h"

#include "quantize/observe.h"
#include "quantize/quantize_on.h"
#include "schedule/devices.h"

namespace kiln::test {
namespace {

using Between = std::function<Value*(TestGraph&, Value*)>;

// Equalises uneven conv -> `between` -> conv, checks that its meaning is kept, and gives the ratio of the largest to
// the smallest channel that the last layer reads, before and after.
std::pair<float, float> Spreads(Range clamp, const Between& between, const Conv2D& last = Same(3),
                                size_t sample_count = 32) {
  TestGraph g;
  Conv2D first = Same(3);
  first.clamp = clamp;
  Value* middle = between(g, UnevenConv(g, g.In({1, 3, 8, 8}), 8, first, 0.5F));
  const Node& reader = g.Conv(middle, 4, last)->producer();
  g.Out(reader.result());
  std::vector<Tensor> samples(sample_count);
  std::ranges::generate(samples, [] { return Random({.shape = {1, 3, 8, 8}}, 6); });
  const ReferenceCalibration calibration(samples);
  const auto spread = [&] {
    std::vector<float> sizes;
    const std::array<Observed, 1> observed = {{{reader.input(), 1}}};
    const std::vector<Range> ranges = Must(ObserveRanges(g.graph, observed, calibration.get()))[0];
    for (const Range range : ranges) {
      if (range.max > range.min) sizes.push_back(std::max(range.max, -range.min));
    }
    return std::ranges::max(sizes) / std::ranges::min(sizes);
  };

  const Machine machine = CpuMachine();
  const QuantizationScheme scheme{.rescales_after_activation = [](const Node&) { return true; }};
  Must(AssignDevices(machine).run(g.graph));
  const Graph original = g.graph.Clone();
  const float before = spread();
  const Selection selection = Must(SelectNodes(g.graph, machine, scheme, [](const Node&) { return true; }));
  Must(Equalize(g.graph, machine, scheme, selection, calibration.get()));
  for (const Tensor& sample : samples) {
    ExpectClose(Must(Evaluate(g.graph, {&sample, 1})), Must(Evaluate(original, {&sample, 1})), 1e-5);
  }
  return {before, spread()};
}

Value* Itself(TestGraph&, Value* x) { return x; }

}  // namespace

TEST_CASE("equalisation evens out channels through every op that a factor can pass, and keeps the meaning") {
  const std::pair<const char*, Between> cases[] = {
      {"nothing", Itself},
      {"depthwise", [](TestGraph& g, Value* x) { return g.Relu(g.Conv(x, 8, Same(3, 2, 8))); }},
      {"pool", [](TestGraph& g, Value* x) { return g.Add(Pool2D{Pool2D::Kind::kMax, Same(3).window}, {x}); }},
      {"mean", [](TestGraph& g, Value* x) { return g.Add(Reduce{Reduce::Kind::kMean, {3}}, {x}); }},
      {"residual", [](TestGraph& g, Value* x) { return g.Sum(x, UnevenConv(g, x, 8, Same(1), 0.5F)); }},
      {"leaky",
       [](TestGraph& g, Value* x) { return g.Add(Binary{Binary::Kind::kPRelu}, {x, g.RandomConst({1, 8, 1, 1})}); }},
      {"gate",
       [](TestGraph& g, Value* x) {
         Value* gate = g.Conv(g.Add(Reduce{Reduce::Kind::kMean, {2, 3}}, {x}), 8, {});
         return g.Add(Binary{Binary::Kind::kMul}, {g.Add(Clamp{{0.5, 1}}, {gate}), x});
       }},
      {"shuffle",
       [](TestGraph& g, Value* x) {
         Value* padded = g.Add(Pad{{0, 1, 1, 0}, {0, 0, 0, 2}}, {x});
         return g.Add(Take{1, {9, 0, 3, 3, 17, 8}}, {g.Add(Concat{1}, {padded, padded})});
       }},
      {"depth to space",
       [](TestGraph& g, Value* x) {
         return g.Add(Reshape{{1, 4, 16, 8}},
                      {g.Add(Transpose{{0, 1, 3, 2, 4}}, {g.Add(Reshape{{1, 4, 2, 8, 8}}, {x})})});
       }},
  };
  for (const auto& [name, between] : cases) {
    for (const Range clamp : {Range{}, Range::Relu(), Range{0, 6}}) {
      CAPTURE(name, clamp.min, clamp.max);
      const auto [before, after] = Spreads(clamp, between);
      CHECK(after < before / 2);
    }
  }
}

TEST_CASE("equalisation raises a whole branch that is small beside another") {
  const auto [before, after] = Spreads({}, [](TestGraph& g, Value* x) {
    Value* small = g.Add(Conv2D{}, {x, g.RandomConst({4, 8, 1, 1}, 1e-4F), g.Const(Floats({4}, {}))});
    // The mean runs in float, so the branches have encodings of their own before they meet.
    return g.Add(Reduce{Reduce::Kind::kMean, {3}}, {g.Add(Concat{1}, {x, small})});
  });
  CHECK(after < before / 100);
}

TEST_CASE("equalisation does little when the samples are too few to tell a channel's range") {
  const auto [before, after] = Spreads({}, Itself, Same(3), 1);
  CHECK(after > 0.9 * before);
}

TEST_CASE("equalisation rescales after an activation that no factor can pass") {
  const auto silu = [](TestGraph& g, Value* x) { return g.Add(Unary{Unary::Kind::kSilu}, {x}); };
  const auto [before, after] = Spreads({}, silu, GENERATE(Same(3), Same(1), Same(1, 1, 2)));
  CHECK(after < before / 10);
}

TEST_CASE("equalisation leaves channels alone where a factor would change the result") {
  const Between cases[] = {
      [](TestGraph& g, Value* x) { return g.Add(Unary{Unary::Kind::kSin}, {x}); },
      [](TestGraph& g, Value* x) { return g.Add(Clamp{{-1, 1}}, {x}); },
      [](TestGraph& g, Value* x) { return g.Add(Pad{{0, 0, 1, 1}, {0, 0, 1, 1}, 0.01F}, {x}); },
      [](TestGraph& g, Value* x) { return g.Add(Binary{Binary::Kind::kMul}, {x, x}); },
      [](TestGraph& g, Value* x) { return g.Sum(x, g.RandomConst({1, 1, 8, 8}, 0.01F)); },
      [](TestGraph& g, Value* x) { return g.Add(Transpose{{0, 2, 1, 3}}, {x}); },
      [](TestGraph& g, Value* x) { return g.Out(x), x; },
  };
  for (const Between& between : cases) {
    INFO(&between - cases);
    const auto [before, after] = Spreads({}, between, Same(1));
    CHECK(after == Approx(before));
  }
}

}  // namespace kiln::test
