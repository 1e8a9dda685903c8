// Values worked out by hand. The ONNX conformance cases check the reference evaluator much more widely.
#include <cmath>

#include "support.h"

namespace kiln::test {
namespace {

StatusOr<Tensor> Apply(const Op& op, const std::vector<Tensor>& inputs) {
  std::vector<TensorType> types(inputs.size());
  std::ranges::transform(inputs, types.begin(), &Tensor::type);
  KILN_ASSIGN_OR_RETURN(const std::vector<TensorType> results, op.InferTypes(types));
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> tensors, op.Evaluate(inputs, results));
  return tensors[0];
}

Tensor Zeros(Shape shape) { return Tensor(TensorType{.shape = std::move(shape)}); }

}  // namespace

TEST_CASE("a convolution honours groups, dilation, uneven padding, bias and clamp") {
  const Conv2D conv{{{}, {.size = 2, .dilation = 2, .pad_before = 1}}, 2, {-100, 25}};
  const Tensor input = Floats({1, 2, 1, 4}, {1, 2, 3, 4, 10, 20, 30, 40});
  const Tensor weights = Floats({2, 1, 1, 2}, {1, 10, 1, -1});
  // Taps at x - 1 and x + 1. Channel 0: 20, 31, 42, clamped. Channel 1: -20 three times, plus the bias.
  CHECK(Must(Apply(conv, {input, weights, Floats({2}, {0, 5})})) == Floats({1, 2, 1, 3}, {20, 25, 25, -15, -15, -15}));
}

TEST_CASE("a mean pool does not count its padding") {
  const Pool2D pool{Pool2D::Kind::kMean, {{}, {.size = 3, .pad_before = 1, .pad_after = 1}}};
  CHECK(Must(Apply(pool, {Floats({1, 1, 1, 3}, {2, 4, 9})})) == Floats({1, 1, 1, 3}, {3, 5, 6.5}));
}

TEST_CASE("broadcasting never swaps operands") {
  const Tensor row = Floats({1, 2}, {1, 4});
  const Tensor column = Floats({2, 1}, {8, 2});
  CHECK(Must(Apply(Binary{Binary::Kind::kSub}, {row, column})) == Floats({2, 2}, {-7, -4, -1, 2}));
  CHECK(Must(Apply(Binary{Binary::Kind::kDiv}, {column, row})) == Floats({2, 2}, {8, 2, 2, 0.5}));
}

TEST_CASE("integer arithmetic wraps, truncates and refuses a zero divisor") {
  const auto ints = [](const std::vector<int64_t>& values) { return Tensor::Of({std::ssize(values)}, values); };
  CHECK(Must(Apply(Binary{Binary::Kind::kAdd}, {ints({INT64_MAX}), ints({1})})) == ints({INT64_MIN}));
  CHECK(Must(Apply(Binary{Binary::Kind::kDiv}, {ints({-7, INT64_MIN}), ints({2, -1})})) == ints({-3, INT64_MIN}));
  ExpectError(Apply(Binary{Binary::Kind::kDiv}, {ints({1}), ints({0})}), {"zero"});
  ExpectError(Apply(Gather{0}, {ints({1, 2}), ints({2})}), {"index 2"});
}

TEST_CASE("two clamps in a row are one") {
  CHECK(Range{0, 6}.Then({-1, 1}) == Range{0, 1});
  CHECK(Range{0, 1}.Then({5, 6}) == Range{5, 5});
  CHECK(std::isnan(Range::Relu().Clamp(NAN)));
}

TEST_CASE("normalisation works along its axis and knows its range") {
  const Normalize normalize{1, {0, 100}, {255, -50}};
  CHECK(Must(Apply(normalize, {Floats({2, 2}, {255, 0, 0, 200})})) == Floats({2, 2}, {1, 2, 0, -2}));
  CHECK(normalize.ResultRange() == Range{-3.1F, 2});
}

TEST_CASE("a slice of one element may have any step") {
  const int64_t step = GENERATE(values<int64_t>({4, -4, INT64_MAX, INT64_MIN}));
  const Tensor rows = Floats({2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(Must(Apply(Slice{{1, 0}, {step, 2}, {1, 2}}, {rows})) == Floats({1, 2}, {4, 6}));
  ExpectError(Apply(Slice{{1, 0}, {step, 2}, {2, 2}}, {rows}), {"leave axis 0"});
}

TEST_CASE("type rules refuse what has no meaning") {
  const Tensor map = Zeros({1, 4, 2, 2});
  ExpectError(Apply(Same(1), {map, Zeros({8, 3, 1, 1}), Zeros({8})}), {"weights 8x3x1x1"});
  ExpectError(Apply(Same(1), {map, Zeros({8, 4, 1, 1}), Zeros({4})}), {"bias"});
  ExpectError(Apply(Pool2D{Pool2D::Kind::kMax, Window::Square({.size = 3})}, {map}), {"does not fit"});
  ExpectError(Apply(Pool2D{Pool2D::Kind::kMax, Window::Square({.stride = 0})}, {map}), {"positive"});
  ExpectError(Apply(Pool2D{Pool2D::Kind::kMax, Window::Square({.size = INT64_MAX, .dilation = 3})}, {map}), {"limit"});
  ExpectError(Apply(Dense{}, {Zeros({1, 4}), Zeros({2, 3}), Zeros({2})}), {"do not fit"});
  ExpectError(Apply(Binary{}, {map, Zeros({1, 3, 1, 1})}), {"cannot add"});
  ExpectError(Apply(Clamp{{1, 0}}, {map}), {"reversed"});
  ExpectError(Apply(Concat{1}, {map, Zeros({1, 4, 2, 3})}), {"cannot join"});
  ExpectError(Apply(Transpose{{0, 1, 1, 2}}, {map}), {"each axis"});
  ExpectError(Apply(Slice{{1}, {2}, {2}}, {Zeros({3})}), {"leave axis 0"});
  ExpectError(Apply(Reduce{Reduce::Kind::kSum, {1, 1}}, {map}), {"repeat"});
  ExpectError(Apply(Softmax{4}, {map}), {"no axis 4"});
}

}  // namespace kiln::test
