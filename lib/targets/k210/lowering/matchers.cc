#include "targets/k210/lowering/matchers.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace kiln::k210::lowering {

std::vector<const Value*> VariableOperands(const Node& node) {
  std::vector<const Value*> operands(node.inputs().begin(), node.inputs().end());
  std::erase_if(operands, [](const Value* value) { return value->constant() != nullptr; });
  return operands;
}

bool IsMap(const Value* value) {
  const TensorType& type = value->type();
  return type.rank() == 4 && type.shape[0] == 1 && type.Real().dtype == DType::kFloat32 &&
         (!type.quantization || type.has_one_scale());
}

bool FollowsConvolution(const Value* value) {
  for (int depth = 0; depth < 16; ++depth) {
    const Node& node = value->producer();
    if (node.is<Conv2D>() || node.is<Normalize>()) return true;
    if (node.is<Input>()) return value->type().dtype != DType::kFloat32;
    const auto operand = std::ranges::find(node.inputs(), nullptr, &Value::constant);
    const OpInfo& info = node.op().info();
    const bool is_cheap = info.moves_data || info.elementwise || node.is<Pool2D>() || node.is<Reduce>() ||
                          node.is<Resample>() || node.is<Reinterpret>();
    if (!is_cheap || operand == node.inputs().end()) return false;
    value = *operand;
  }
  return true;  // So long a chain of adds has convolutions beside it.
}

bool IsActivation(Node& node) {
  if (const NodeRef<Unary> unary(node); unary) {
    using enum Unary::Kind;
    constexpr Unary::Kind kKinds[] = {kSigmoid,  kTanh,     kSilu, kHardSwish, kGelu,
                                      kGeluTanh, kSoftplus, kErf,  kAtan,      kAsinh};
    return std::ranges::count(kKinds, unary->kind) > 0;
  }
  using enum Binary::Kind;
  const NodeRef<Binary> binary(node);
  if (!binary) return node.is<Clamp>();
  const Tensor* constant = binary.input(1)->constant();
  if (constant == nullptr || constant->size() != 1 || !IsRealValued(node)) return false;
  const float value = Dequantize(*constant).values<float>()[0];
  const bool scales = binary->kind == kMul || binary->kind == kDiv || binary->kind == kPRelu;
  return std::isfinite(value) && binary->kind != kPow && binary->kind != kRemainder && (!scales || value > 0);
}

bool IsChannelRescale(Node& node) {
  using enum Binary::Kind;
  constexpr size_t kMostFactors = 9;
  const NodeRef<Binary> product(node);
  if (!product || (product->kind != kMul && product->kind != kAdd) || IsActivation(node) || !IsMap(node.input()) ||
      node.input()->shape() != node.result()->shape())
    return false;
  const std::optional<std::vector<float>> factors = PerChannel(product.input(1), product.input());
  return factors && (product->kind == kAdd || std::ranges::min(*factors) > 0) &&
         std::set(factors->begin(), factors->end()).size() <= kMostFactors;
}

// Each factor takes a layer of its own. A depthwise layer reads consecutive channels, so it needs a dense layer before
// it that can sort them by factor.
bool CanRescaleAfter(const Node& activation) {
  const NodeRef<Conv2D> conv = Producer<Conv2D>(activation.input());
  if (!conv || !IsOnKpu(conv) || conv.result()->type().element_count() == conv.result()->shape()[1]) return false;
  if (conv->groups == 1) return true;
  const auto& [y, x] = conv->window;
  if (!IsDepthwise(conv) || std::max(y.extent(), x.extent()) > 3) return false;
  const Value* value = conv.input();
  while (value->uses().size() == 1 && value->producer().op().info().elementwise &&
         VariableOperands(value->producer()).size() == 1)
    value = VariableOperands(value->producer())[0];
  const NodeRef<Conv2D> before = Producer<Conv2D>(value);
  return value->uses().size() == 1 && before && before->groups == 1;
}

bool IsDepthwise(NodeRef<Conv2D> conv) {
  return conv->groups > 1 && conv->groups == conv.input()->shape()[1] && conv->groups == conv.result()->shape()[1];
}

bool ReadsVector(NodeRef<Conv2D> conv) {
  return conv.input()->type().element_count() == conv.weights()->shape()[1] && conv->window == Window{};
}

int64_t RepetitionAt(const Node& node) {
  const auto* take = node.op().as<Take>();
  if (take == nullptr || take->axis < 2 || !IsMap(node.input()) || node.result()->type().element_count() == 0) return 1;
  const int64_t size = node.input()->shape()[take->axis];
  const int64_t factor = std::ssize(take->indices) / size;
  if ((factor != 2 && factor != 4 && factor != 8) || factor * size != std::ssize(take->indices)) return 1;
  for (int64_t i = 0; i < factor * size; ++i) {
    if (take->indices[i] != i / factor) return 1;
  }
  return factor;
}

std::optional<std::vector<float>> PerChannel(const Value* constant, const Value* map) {
  if (constant->constant() == nullptr || constant->type().Real().dtype != DType::kFloat32) return std::nullopt;
  const Tensor real = Dequantize(*constant->constant());
  const int64_t channels = map->shape()[1];
  if (real.size() != real.shape()[1] || real.size() > channels) return std::nullopt;
  std::vector<float> values;
  for (int64_t c = 0; c < channels; ++c) values.push_back(real.values<float>()[c % real.size()]);
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); }) ? std::optional(values)
                                                                                       : std::nullopt;
}

Resample Upsampling(int64_t axis, int64_t size, int64_t factor, const std::array<int64_t, 3>& filter) {
  Resample resample{axis, 3};
  for (int64_t i = 0; i < size * factor; ++i) {
    for (const int64_t tap : {0, 1, 2}) {
      resample.indices.push_back(std::clamp<int64_t>(i + tap - 1, 0, size * factor - 1) / factor);
      resample.weights.push_back(static_cast<float>(filter[tap]) /
                                 static_cast<float>(filter[0] + filter[1] + filter[2]));
    }
  }
  return resample;
}

bool HaveSameEffect(const Resample& a, const Resample& b) {
  std::map<std::pair<int64_t, int64_t>, float> difference;
  for (int64_t i = 0; i < std::ssize(a.indices); ++i) difference[{i / a.taps, a.indices[i]}] += a.weights[i];
  for (int64_t i = 0; i < std::ssize(b.indices); ++i) difference[{i / b.taps, b.indices[i]}] -= b.weights[i];
  return a.axis == b.axis &&
         std::ranges::all_of(difference, [](const auto& entry) { return std::abs(entry.second) < 1e-4F; });
}

std::optional<std::array<int64_t, 3>> AsSmoothing(NodeRef<Resample> resample) {
  const int64_t size = resample.input()->shape()[resample->axis];
  for (const std::array<int64_t, 3>& filter : kSmoothings) {
    if (resample->axis >= 2 && HaveSameEffect(*resample, Upsampling(resample->axis, size, 1, filter))) return filter;
  }
  return std::nullopt;
}

}  // namespace kiln::k210::lowering
