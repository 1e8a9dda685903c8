#include "kernels/typed.h"

#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>
#include <type_traits>

#include "kernels/vector.h"

namespace kiln::kernels {
namespace {

template <class Body>
void WithType(Element element, const Body& body) {
  if (element == Element::kFloat32) return body(float{});
  if (element == Element::kFloat64) return body(double{});
  if (element == Element::kInt8) return body(int8_t{});
  if (element == Element::kInt16) return body(int16_t{});
  if (element == Element::kInt32) return body(int32_t{});
  if (element == Element::kInt64) return body(int64_t{});
  body(uint8_t{});
}

template <class Body>
void WithIntegerType(Element element, const Body& body) {
  WithType(element, [&](auto zero) {
    if constexpr (std::is_integral_v<decltype(zero)>) body(zero);
  });
}

template <class Body>
void ForEachElement(const Loops& loops, const Body& body) {
  ForEachOuterIndex<void>(loops, 1, [&](std::ptrdiff_t a, std::ptrdiff_t b, std::ptrdiff_t out) {
    for (std::ptrdiff_t i = 0; i < loops.size[0]; ++i) {
      body(a + i * loops.stride[Loops::kA][0], b + i * loops.stride[Loops::kB][0],
           out + i * loops.stride[Loops::kOut][0]);
    }
  });
}

// Calls body(element, index along the middle axis).
template <class Body>
void ForEachElement(const AxisParams& axes, const Body& body) {
  std::ptrdiff_t element = 0;
  for (int outer = 0; outer < axes.outer; ++outer) {
    for (int index = 0; index < axes.size; ++index) {
      for (int inner = 0; inner < axes.inner; ++inner) body(element++, index);
    }
  }
}

template <class T>
T Saturate(double value) {
  using Limits = std::numeric_limits<T>;
  if (value >= static_cast<double>(Limits::max())) return Limits::max();
  if (value <= static_cast<double>(Limits::lowest())) return Limits::lowest();
  return std::isnan(value) ? T{} : static_cast<T>(value);
}

// The divisor is not zero.
int64_t Apply(BinaryOp op, int64_t a, int64_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  if (op == BinaryOp::kMin) return a < b ? a : b;
  if (op == BinaryOp::kMax) return a < b ? b : a;
  if (op == BinaryOp::kRemainder) return b == -1 ? 0 : a % b;
  if (op == BinaryOp::kDiv) return b == -1 ? static_cast<int64_t>(-x) : a / b;
  return static_cast<int64_t>(op == BinaryOp::kAdd ? x + y : op == BinaryOp::kSub ? x - y : x * y);
}

double Combined(BinaryOp op, double a, double b) {
  if (op == BinaryOp::kMin) return std::isnan(b) || b < a ? b : a;
  if (op == BinaryOp::kMax) return std::isnan(b) || b > a ? b : a;
  if (op == BinaryOp::kPRelu) return a < 0 ? a * b : a;
  if (op == BinaryOp::kRemainder) return fmod(a, b);
  if (op == BinaryOp::kPow) return pow(a, b);
  return op == BinaryOp::kAdd ? a + b : op == BinaryOp::kSub ? a - b : op == BinaryOp::kMul ? a * b : a / b;
}

double Mapped(UnaryOp op, double x) {
  if (op == UnaryOp::kAbs) return fabs(x);
  if (op == UnaryOp::kNeg) return -x;
  if (op == UnaryOp::kSign) return x > 0 ? 1 : x < 0 ? -1 : x;
  if (op == UnaryOp::kFloor) return floor(x);
  if (op == UnaryOp::kCeil) return ceil(x);
  if (op == UnaryOp::kRound) return nearbyint(x);
  if (op == UnaryOp::kExp) return exp(x);
  if (op == UnaryOp::kLog) return log(x);
  if (op == UnaryOp::kSqrt) return sqrt(x);
  if (op == UnaryOp::kErf) return erf(x);
  if (op == UnaryOp::kSin) return sin(x);
  if (op == UnaryOp::kCos) return cos(x);
  if (op == UnaryOp::kTan) return tan(x);
  if (op == UnaryOp::kAsin) return asin(x);
  if (op == UnaryOp::kAcos) return acos(x);
  if (op == UnaryOp::kAtan) return atan(x);
  if (op == UnaryOp::kSinh) return sinh(x);
  if (op == UnaryOp::kCosh) return cosh(x);
  if (op == UnaryOp::kTanh) return tanh(x);
  if (op == UnaryOp::kAsinh) return asinh(x);
  if (op == UnaryOp::kAcosh) return acosh(x);
  if (op == UnaryOp::kAtanh) return atanh(x);
  if (op == UnaryOp::kSigmoid) return 1 / (1 + exp(-x));
  if (op == UnaryOp::kSoftplus) return fmax(x, 0) + log1p(exp(-fabs(x)));
  if (op == UnaryOp::kSilu) return x / (1 + exp(-x));
  if (op == UnaryOp::kHardSwish) return x * fmin(fmax(x / 6 + 0.5, 0), 1);
  if (op == UnaryOp::kGelu) return x * (1 + erf(x / sqrt(2.0))) / 2;
  if (op == UnaryOp::kGeluTanh) return x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) / 2;
  return x;
}

template <std::size_t kRun, class Index>
void GatherRuns(const GatherParams& params, const uint8_t* input, const Index* indices, uint8_t* output) {
  const std::ptrdiff_t run = kRun != 0 ? kRun : params.axes.inner;
  for (int outer = 0; outer < params.axes.outer; ++outer, input += run * params.axes.size) {
    for (int i = 0; i < params.count; ++i, output += run) {
      std::memcpy(output, input + (indices[i] < 0 ? indices[i] + params.axes.size : indices[i]) * run, run);
    }
  }
}

template <class Index>
bool GatherBy(const GatherParams& params, const uint8_t* input, const Index* indices, uint8_t* output) {
  for (int i = 0; i < params.count; ++i) {
    if (indices[i] < -params.axes.size || indices[i] >= params.axes.size) return false;
  }
  // Single elements, as in a shuffle of channels, are worth a copy of known size.
  const auto runs = params.axes.inner == 1   ? GatherRuns<1, Index>
                    : params.axes.inner == 4 ? GatherRuns<4, Index>
                                             : GatherRuns<0, Index>;
  runs(params, input, indices, output);
  return true;
}

// An insertion sort into the output, which needs no other memory.
template <class T>
void RankLine(const TopIndicesParams& params, const T* line, int64_t* ranked) {
  const std::ptrdiff_t step = params.axes.inner;
  const auto less = [](T a, T b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
  for (std::ptrdiff_t i = 0; i < params.axes.size; ++i) {
    const T x = line[i * step];
    std::ptrdiff_t place = i < params.count ? i : params.count;
    for (; place > 0; --place) {
      const int64_t ahead = ranked[(place - 1) * step];
      if (!(params.largest != 0 ? less(line[ahead * step], x) : less(x, line[ahead * step]))) break;
      if (place < params.count) ranked[place * step] = ahead;
    }
    if (place < params.count) ranked[place * step] = i;
  }
}

}  // namespace

bool IntegerBinary(const TypedParams<BinaryOp>& params, const void* a, const void* b, void* output) {
  const bool divides = params.op == BinaryOp::kDiv || params.op == BinaryOp::kRemainder;
  bool defined = true;
  WithIntegerType(params.element, [&](auto zero) {
    using T = decltype(zero);
    ForEachElement(params.loops, [&](std::ptrdiff_t at_a, std::ptrdiff_t at_b, std::ptrdiff_t to) {
      const T y = static_cast<const T*>(b)[at_b];
      defined = defined && !(divides && y == 0);
      if (defined) static_cast<T*>(output)[to] = static_cast<T>(Apply(params.op, static_cast<const T*>(a)[at_a], y));
    });
  });
  return defined;
}

void IntegerReduce(const ReduceParams& params, const void* input, void* output) {
  const ReduceOp op = params.typed.op;
  const BinaryOp combine = op == ReduceOp::kMin       ? BinaryOp::kMin
                           : op == ReduceOp::kMax     ? BinaryOp::kMax
                           : op == ReduceOp::kProduct ? BinaryOp::kMul
                                                      : BinaryOp::kAdd;
  WithIntegerType(params.typed.element, [&](auto zero) {
    using T = decltype(zero);
    using Limits = std::numeric_limits<T>;
    T* totals = static_cast<T*>(output);
    const T identity = op == ReduceOp::kMin   ? Limits::max()
                       : op == ReduceOp::kMax ? Limits::lowest()
                                              : T{op == ReduceOp::kProduct};
    for (int i = 0; i < params.output_count; ++i) totals[i] = identity;
    ForEachElement(params.typed.loops, [&](std::ptrdiff_t from, std::ptrdiff_t, std::ptrdiff_t to) {
      totals[to] = static_cast<T>(Apply(combine, totals[to], static_cast<const T*>(input)[from]));
    });
    for (int i = 0; op == ReduceOp::kMean && i < params.output_count; ++i) {
      totals[i] = static_cast<T>(totals[i] / (params.input_count / params.output_count));
    }
  });
}

void Float64Binary(const TypedParams<BinaryOp>& params, const double* a, const double* b, double* output) {
  ForEachElement(params.loops, [&](std::ptrdiff_t at_a, std::ptrdiff_t at_b, std::ptrdiff_t to) {
    output[to] = Combined(params.op, a[at_a], b[at_b]);
  });
}

void Float64Unary(const UnaryParams& params, const double* input, double* output) {
  for (int i = 0; i < params.count; ++i) output[i] = Mapped(params.op, input[i]);
}

void Float64Reduce(const ReduceParams& params, const double* input, double* output) {
  const ReduceOp op = params.typed.op;
  const double identity = op == ReduceOp::kMin ? HUGE_VAL : op == ReduceOp::kMax ? -HUGE_VAL : op == ReduceOp::kProduct;
  for (int i = 0; i < params.output_count; ++i) output[i] = identity;
  ForEachElement(params.typed.loops, [&](std::ptrdiff_t from, std::ptrdiff_t, std::ptrdiff_t to) {
    const double total = output[to], x = input[from];
    output[to] = op == ReduceOp::kMin       ? fmin(total, x)
                 : op == ReduceOp::kMax     ? fmax(total, x)
                 : op == ReduceOp::kProduct ? total * x
                                            : total + x;
  });
  const int count = params.input_count / params.output_count;
  for (int i = 0; op == ReduceOp::kMean && i < params.output_count; ++i) output[i] /= count;
}

void Float64MatMul(const MatMulParams& params, const double* a, const double* b, double* output) {
  for (std::ptrdiff_t batch = 0; batch < params.batches; ++batch) {
    for (std::ptrdiff_t row = 0; row < params.rows; ++row, output += params.columns) {
      for (int column = 0; column < params.columns; ++column) output[column] = 0;
      for (std::ptrdiff_t k = 0; k < params.depth; ++k) {
        const double factor = a[batch * params.a_step + row * params.depth + k];
        const double* line = b + batch * params.b_step + k * params.columns;
        for (int column = 0; column < params.columns; ++column) output[column] += factor * line[column];
      }
    }
  }
}

void Compare(const TypedParams<CompareOp>& params, const void* a, const void* b, uint8_t* output) {
  WithType(params.element, [&, op = params.op](auto zero) {
    using T = decltype(zero);
    ForEachElement(params.loops, [&](std::ptrdiff_t at_a, std::ptrdiff_t at_b, std::ptrdiff_t to) {
      const T x = static_cast<const T*>(a)[at_a];
      const T y = static_cast<const T*>(b)[at_b];
      output[to] = op == CompareOp::kEqual      ? x == y
                   : op == CompareOp::kNotEqual ? x != y
                   : op == CompareOp::kLess     ? x < y
                                                : x <= y;
    });
  });
}

void MaskedCopy(const MaskedCopyParams& params, const uint8_t* mask, const uint8_t* input, uint8_t* output) {
  const std::ptrdiff_t size = params.element_bytes;
  ForEachElement(params.loops, [&](std::ptrdiff_t at_mask, std::ptrdiff_t from, std::ptrdiff_t to) {
    if ((mask[at_mask] != 0) == (params.when != 0)) std::memcpy(output + to * size, input + from * size, size);
  });
}

void Cast(const CastParams& params, const void* input, void* output) {
  const bool as_bool = params.from == Element::kBool || params.to == Element::kBool;
  WithType(params.from, [&](auto from) {
    WithType(params.to, [&](auto to) {
      using From = decltype(from);
      using To = decltype(to);
      for (int i = 0; i < params.count; ++i) {
        const From x = static_cast<const From*>(input)[i];
        if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
          static_cast<To*>(output)[i] = as_bool ? To{x != 0} : Saturate<To>(x);
        } else {
          static_cast<To*>(output)[i] = as_bool ? static_cast<To>(x != 0) : static_cast<To>(x);
        }
      }
    });
  });
}

void DequantizeAlongAxis(const ScaleParams& params, const void* input, const float* scales, const int32_t* zero_points,
                         float* output) {
  WithIntegerType(params.stored, [&](auto zero) {
    const auto* stored = static_cast<const decltype(zero)*>(input);
    ForEachElement(params.axes, [&](std::ptrdiff_t i, int index) {
      output[i] = scales[index] * static_cast<float>(static_cast<double>(stored[i]) - zero_points[index]);
    });
  });
}

void QuantizeAlongAxis(const ScaleParams& params, const float* input, const float* scales, const int32_t* zero_points,
                       void* output) {
  WithIntegerType(params.stored, [&](auto zero) {
    using T = decltype(zero);
    ForEachElement(params.axes, [&](std::ptrdiff_t i, int index) {
      const double steps = std::isnan(input[i]) ? 0 : nearbyintf(input[i] / scales[index]);
      static_cast<T*>(output)[i] = Saturate<T>(steps + zero_points[index]);
    });
  });
}

void LookUp(int32_t count, const uint8_t* input, const uint8_t* table, uint8_t* output) {
  for (int i = 0; i < count; ++i) output[i] = table[input[i]];
}

bool Gather(const GatherParams& params, const uint8_t* input, const void* indices, uint8_t* output) {
  return params.index == Element::kInt32 ? GatherBy(params, input, static_cast<const int32_t*>(indices), output)
                                         : GatherBy(params, input, static_cast<const int64_t*>(indices), output);
}

void TopIndices(const TopIndicesParams& params, const void* input, int64_t* output) {
  const AxisParams& axes = params.axes;
  WithType(params.element, [&](auto zero) {
    for (std::ptrdiff_t outer = 0; outer < axes.outer; ++outer) {
      for (int inner = 0; inner < axes.inner; ++inner) {
        RankLine(params, static_cast<const decltype(zero)*>(input) + outer * axes.size * axes.inner + inner,
                 output + outer * params.count * axes.inner + inner);
      }
    }
  });
}

}  // namespace kiln::kernels
