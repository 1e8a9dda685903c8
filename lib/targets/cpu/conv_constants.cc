#include "targets/cpu/conv_constants.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/common/packing.h"
#include "targets/cpu/byte_panels.h"
#include "targets/cpu/narrow_weights.h"

namespace kiln::cpu {
namespace {

using kernels::ConvParams;
using kernels::kPanelWidth;

class Packer {
 public:
  Packer(const ConvParts& parts, ConvParams& params)
      : parts_(parts), epilogue_(parts.epilogue), params_(params), filters_(parts.weights.shape()[0]) {}

  // A float layer's table, or all the constants of a quantised one.
  StatusOr<Tensor> Pack() {
    const bool has_function = epilogue_.activates || !epilogue_.slopes.empty();
    const bool has_affine = !epilogue_.scales.empty() || !epilogue_.shifts.empty();
    KILN_ASSIGN_OR_RETURN(const auto activation, epilogue_.activates ? CodeOf<kernels::UnaryOp>(epilogue_.activation)
                                                                     : kernels::UnaryOp::kClamp);
    params_.epilogue = {.clamp = ToBounds(parts_.clamp),
                        .activation = activation,
                        .has_slopes = !epilogue_.slopes.empty(),
                        .rescales = IsQuantized(params_) ? has_function : has_affine,
                        .residual_channels = epilogue_.adds_residual ? Narrow(parts_.residual.shape.back()) : 0,
                        .residual_clamp = ToBounds(epilogue_.residual_clamp)};
    if (IsQuantized(params_)) ReadIntegerWeights();
    const TensorType type{DType::kUInt8,
                          {IsQuantized(params_) ? ConstantBytes(params_) : kernels::kFloatSize * TableSize(params_)}};
    KILN_RETURN_IF_ERROR(Validate(type));
    packed_ = Tensor(type);
    if (!epilogue_.slopes.empty()) SetEpilogueRow(kernels::kSlope, [&](int64_t o) { return epilogue_.slopes[o]; });
    IsQuantized(params_) ? PackQuantized() : PackFloats();
    return packed_;
  }

 private:
  double Scale(int64_t filter) const { return epilogue_.scales.empty() ? 1 : epilogue_.scales[filter]; }
  double Shift(int64_t filter) const { return epilogue_.shifts.empty() ? 0 : epilogue_.shifts[filter]; }
  float* panels() { return packed_.mutable_values<float>().data() + TableSize(params_); }

  template <class T = float, class Function>
  void SetRow(int row, const Function& of_filter) {
    std::vector<T> values(filters_);
    for (int64_t filter = 0; filter < filters_; ++filter) values[filter] = static_cast<T>(of_filter(filter));
    PackRow(params_, values.data(), packed_.mutable_values<T>().data() + row * TableColumns(params_));
  }
  template <class Function>
  void SetEpilogueRow(kernels::EpilogueRow row, const Function& of_filter) {
    SetRow(FirstEpilogueRow(params_) + row, of_filter);
  }
  void SetRescaling(double unit) {
    if (!params_.epilogue.rescales) return;
    SetEpilogueRow(kernels::kScale, [&](int64_t o) { return Scale(o) / unit; });
    SetEpilogueRow(kernels::kShift, [&](int64_t o) { return Shift(o) / unit; });
  }

  void PackFloats() {
    SetRow(kernels::kBias, [&](int64_t o) { return parts_.bias.values<float>()[o]; });
    SetRescaling(1);
  }

  void PackQuantized() {
    const kernels::ByteEncoding result = ToByteEncoding(epilogue_.adds_residual ? epilogue_.rounding : parts_.output);
    params_.bytes.input_zero = ToByteEncoding(parts_.input).zero_point;
    params_.bytes.result_zero = result.zero_point;
    if (epilogue_.adds_residual) SetResidual(result);
    SetRequantization(result);
    SetRescaling(result.scale);
    params_.packing == kernels::Packing::kDepthwise ? SetDepthwisePanels() : SetBytePanels();
    const int64_t depth = std::ssize(integers_) / filters_;
    SetRow<int32_t>(kernels::kWeightSum, [&](int64_t o) {
      return std::accumulate(&integers_[o * depth], &integers_[o * depth] + depth, 0);
    });
  }

  // Reads the weights less their zero point. If those overflow an int8, a direct layer gets a zero-point correction and
  // a depthwise one a second term.
  void ReadIntegerWeights() {
    const bool is_signed = parts_.weights.dtype() == DType::kInt8;
    const int32_t zero = parts_.weights.type().quantization.value_or(Quantization{}).zero_point();
    integers_.resize(parts_.weights.size());
    std::ranges::transform(parts_.weights.bytes(), integers_.begin(), [&](uint8_t byte) {
      return static_cast<int16_t>((is_signed ? static_cast<int8_t>(byte) : byte) - zero);
    });
    const auto [least, most] = std::ranges::minmax(integers_);
    const bool fit = least >= INT8_MIN && most <= INT8_MAX;
    if (params_.packing != kernels::Packing::kDepthwise) {
      params_.bytes.weight_zero = fit ? 0 : is_signed ? zero : zero + INT8_MIN;
      return;
    }
    params_.bytes.weight_terms = fit ? 1 : 2;
    if (most <= 2 * INT8_MAX) return;
    sign_ = -1;  // Two int8 reach -255, but not 255.
    for (int16_t& weight : integers_) weight = static_cast<int16_t>(-weight);
  }

  // A real range in an encoding's quantised units, less the zero point, and clamped to what a byte can hold.
  static Range InSteps(double min, double max, kernels::ByteEncoding encoding) {
    const Range byte{static_cast<float>(-encoding.zero_point), static_cast<float>(UINT8_MAX - encoding.zero_point)};
    return Range{static_cast<float>(min / encoding.scale), static_cast<float>(max / encoding.scale)}.Then(byte);
  }

  void SetResidual(kernels::ByteEncoding result) {
    const kernels::ByteEncoding residual = ToByteEncoding(parts_.residual);
    const kernels::ByteEncoding output = ToByteEncoding(parts_.output);
    params_.bytes.residual_zero = residual.zero_point;
    params_.bytes.output_zero = output.zero_point;
    params_.bytes.result_factor = result.scale / output.scale;
    params_.bytes.residual_factor = residual.scale / output.scale;
    params_.epilogue.residual_clamp =
        ToBounds(InSteps(epilogue_.residual_clamp.min, epilogue_.residual_clamp.max, output));
  }

  // An activation function needs real values. Without one, the epilogue's scale and shift and the output's scale are
  // all folded into the multiplier and bias, and the clamp's bounds are transformed to match.
  void SetRequantization(kernels::ByteEncoding result) {
    const bool stays_real = params_.epilogue.rescales;
    const Tensor bias = Dequantize(parts_.bias);
    const std::vector<float> scales = parts_.weights.type().quantization.value_or(Quantization{}).scales;
    const double input_scale = ToByteEncoding(parts_.input).scale;
    const auto affine = [&](double y, int64_t o) { return Scale(o) == 0 ? Shift(o) : y * Scale(o) + Shift(o); };
    const auto bounds = [&](int64_t o) {
      if (stays_real) return parts_.clamp;
      const auto [min, max] = std::minmax({affine(parts_.clamp.min, o), affine(parts_.clamp.max, o)});
      return InSteps(min, max, result);
    };
    SetRow(kernels::kMultiplier, [&](int64_t o) {
      const double real = sign_ * input_scale * scales[o % scales.size()];
      return stays_real ? real : real * Scale(o) / result.scale;
    });
    SetRow(kernels::kBias, [&](int64_t o) {
      const double real = bias.values<float>()[o];
      return stays_real ? real : affine(real, o) / result.scale;
    });
    SetRow(kernels::kLow, [&](int64_t o) { return bounds(o).min; });
    SetRow(kernels::kHigh, [&](int64_t o) { return bounds(o).max; });
  }

  // Returns a function from a step to the filter's packed weight for it.
  auto BytesOf(int64_t filter) {
    const int64_t outputs = params_.group_outputs;
    const int64_t column = filter / outputs * RoundUp(outputs, kPanelWidth) + filter % outputs;
    return [first = reinterpret_cast<int8_t*>(panels()), column, depth = PanelSteps(params_)](int64_t step) -> int8_t& {
      return first[BytePanelOffset(column, step, depth)];
    };
  }

  void SetBytePanels() {
    const int64_t inputs = params_.group_inputs;
    const int64_t height = params_.window.y.size;
    const int64_t row_steps = PanelSteps(params_) / height;
    const int32_t zero = params_.bytes.weight_zero;
    std::fill_n(reinterpret_cast<int8_t*>(panels()), TableColumns(params_) * PanelSteps(params_), zero);
    const int16_t* weight = integers_.data();
    for (int64_t filter = 0; filter < filters_; ++filter) {
      const auto byte = BytesOf(filter);
      for (int64_t input = 0; input < inputs; ++input) {
        for (int64_t y = 0; y < height; ++y) {
          for (int64_t x = 0; x < params_.window.x.size; ++x)
            byte(y * row_steps + x * inputs + input) = static_cast<int8_t>(*weight++ + zero);
        }
      }
    }
  }

  void SetDepthwisePanels() {
    const int64_t width = params_.window.x.size;
    const int64_t terms = params_.bytes.weight_terms;
    const int16_t* weight = integers_.data();
    for (int64_t filter = 0; filter < filters_; ++filter) {
      const auto byte = BytesOf(filter);
      for (int64_t y = 0; y < params_.window.y.size; ++y) {
        for (int64_t x = 0; x < width; ++x, ++weight) {
          const int64_t step = (y / 3 * width + x) * terms * 4 + y % 3;
          byte(step) = static_cast<int8_t>(std::clamp<int>(*weight, INT8_MIN, INT8_MAX));
          if (terms == 2) byte(step + 4) = static_cast<int8_t>(*weight - byte(step));
        }
      }
    }
  }

  const ConvParts& parts_;
  const Epilogue& epilogue_;
  ConvParams& params_;
  int64_t filters_;
  std::vector<int16_t> integers_;
  int sign_ = 1;  // -1 if integers_ are negated, which the multiplier then undoes.
  Tensor packed_;
};

}  // namespace

StatusOr<Tensor> PackTable(const ConvParts& parts, ConvParams& params) { return Packer(parts, params).Pack(); }

StatusOr<Tensor> PackConstants(const ConvParts& parts, ConvParams& params) {
  params.has_plain_filters = IsWinograd(params);
  KILN_ASSIGN_OR_RETURN(Tensor table, PackTable(parts, params));
  if (IsQuantized(params)) return table;

  const ConvParams stored = AsStored(params);
  if (stored.packing == kernels::Packing::kNarrowPanels) return PackNarrow(parts.weights, stored.groups, table);
  const TensorType type{DType::kUInt8, {ConstantBytes(stored)}};
  KILN_RETURN_IF_ERROR(Validate(type));
  Bytes recipe;
  Append(recipe, stored.packing, stored.groups);
  AppendBytes(recipe, table.bytes());
  return Tensor::DerivedFrom(parts.weights, recipe, type, [=](const Tensor& weights) {
    Tensor packed(type);
    std::ranges::copy(table.bytes(), packed.mutable_bytes().begin());
    const int64_t depth = weights.size() / weights.shape()[0];
    PackPanels(stored, weights.values<float>().data(), depth, depth / weights.shape()[1], 1,
               &packed.mutable_values<float>()[TableSize(stored)]);
    return packed;
  });
}

}  // namespace kiln::cpu
