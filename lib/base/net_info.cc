#include "kiln/base/net_info.h"

#include <algorithm>
#include <cmath>

#include <absl/strings/numbers.h>

#include "kiln/base/text.h"

namespace kiln {

std::string ToString(const Fit& fit) {
  if (fit.kind == Fit::Kind::kStretch) return "stretch";
  return Formatted("%s:%.15g", fit.kind == Fit::Kind::kCrop ? "crop" : "letterbox", fit.amount);
}

std::optional<Fit> ParseFit(std::string_view text) {
  if (text == "stretch") return Fit{};
  const std::string_view kind = text.substr(0, text.find(':'));
  double amount = kind == "crop" ? 1 : 0;
  if (kind != text && !absl::SimpleAtod(std::string(text.substr(kind.size() + 1)), &amount)) return std::nullopt;
  if (kind == "crop" && amount > 0 && amount <= 1) return Fit{Fit::Kind::kCrop, amount};
  if (kind == "letterbox" && amount >= 0 && amount <= 255 && amount == std::floor(amount)) {
    return Fit{Fit::Kind::kLetterbox, amount};
  }
  return std::nullopt;
}

StateInfo StateInfo::Of(std::string name, const Tensor& initial_value) {
  StateInfo state{std::move(name), initial_value.type()};
  ByteView bytes = initial_value.bytes();
  const size_t element = std::min<size_t>(SizeOf(initial_value.dtype()), bytes.size());
  if (std::ranges::equal(bytes.subspan(element), bytes.first(bytes.size() - element))) bytes = bytes.first(element);
  if (std::ranges::count(bytes, 0) < std::ssize(bytes)) AppendBytes(state.initial, bytes);
  return state;
}

void StateInfo::Reset(std::span<uint8_t> memory) const {
  for (size_t i = 0; i < memory.size(); ++i) memory[i] = initial.empty() ? 0 : initial[i % initial.size()];
}

int64_t NetInfo::state_bytes() const {
  int64_t bytes = 0;
  for (const StateInfo& tensor : state) bytes += tensor.type.byte_size();
  return bytes;
}

std::vector<Tensor> UsedParts(const std::vector<TensorInfo>& infos, std::vector<Tensor> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const size_t count = std::ranges::find(infos, infos[i].count, &TensorInfo::name) - infos.begin();
    if (infos[i].count.empty() || count == infos.size() || outputs[count].size() != 1) continue;
    TensorType type = outputs[i].type();
    int64_t& length = type.shape[infos[i].counted_axis];
    length = std::clamp<int64_t>(CastTo(outputs[count], DType::kInt64).values<int64_t>()[0], 0, length);
    outputs[i] = ReadStrided(outputs[i], type.shape, Strides(outputs[i].shape())).ViewAs(type);
  }
  return outputs;
}

std::vector<std::pair<std::string, int64_t>> FileBytesByLayer(const NetInfo& info) {
  std::map<std::string, int64_t> sums;
  for (const StepInfo& step : info.steps) {
    if (step.file_bytes) sums[step.name] += *step.file_bytes;
  }
  std::vector<std::pair<std::string, int64_t>> layers;
  for (const auto& layer : sums)
    layers.insert(std::ranges::find_if(layers, [&](const auto& one) { return one.second < layer.second; }), layer);
  return layers;
}

NetInfo WithoutPassedState(NetInfo info) {
  for (size_t i = 0; info.passes_state && i < info.state.size(); ++i) {
    info.inputs.pop_back();
    info.outputs.pop_back();
  }
  return info;
}

std::string DescribeSizes(std::span<const Dimension> dimensions) {
  std::vector<std::string> parts;
  for (const Dimension& dimension : dimensions)
    parts.push_back(Formatted("%s=%d", Printable(dimension.name), dimension.size));
  return Join(parts, ", ");
}

}  // namespace kiln
