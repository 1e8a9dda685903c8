#include "targets/k210/lowering/epilogue.h"

#include <algorithm>
#include <map>

#include "targets/k210/lowering/matchers.h"

namespace kiln::k210::lowering {
namespace {

// A bound on the real values that the filters' accumulators can take.
Range Domain(std::span<const Filter> filters) {
  Range domain{-1e-6F, 1e-6F};
  for (const Filter& filter : filters) {
    domain.min = std::min(domain.min, static_cast<float>(filter.bias - filter.Swing()));
    domain.max = std::max(domain.max, static_cast<float>(filter.bias + filter.Swing()));
  }
  return domain;
}

// The dense rank of each key: equal keys share a number, and the numbers rise with the keys.
template <class Key>
std::vector<size_t> Ranks(const std::vector<Key>& keys) {
  std::map<Key, size_t> ranks;
  for (const Key& key : keys) ranks[key];
  for (size_t next = 0; auto& [key, rank] : ranks) rank = next++;
  std::vector<size_t> result;
  for (const Key& key : keys) result.push_back(ranks[key]);
  return result;
}

}  // namespace

Node* SoleReader(const Value* value) {
  return value->uses().size() == 1 && IsOnKpu(*value->uses()[0].node) ? value->uses()[0].node : nullptr;
}

Epilogue::Epilogue(Node& head, Range clamp) : head_(&head), clamp_(clamp), result_(head.result()) {
  if (IsActivation(head) || IsChannelRescale(head)) functions_.push_back(&head);
  while (!result_->type().quantization && SoleReader(result_) != nullptr) {
    functions_.push_back(SoleReader(result_));
    result_ = functions_.back()->result();
  }
  for (; !functions_.empty() && functions_.front()->is<Clamp>(); functions_.erase(functions_.begin())) {
    clamp_ = clamp_.Then(NodeRef<Clamp>(*functions_.front())->range);
  }
}

bool Epilogue::is_uniform() const {
  return std::ranges::all_of(functions_, [](Node* node) { return IsActivation(*node); });
}

std::vector<float> Epilogue::Evaluate(std::vector<float> values, int64_t channel) const {
  for (float& value : values) value = clamp_.Clamp(value);
  Tensor tensor = Tensor::Of({1, 1, 1, std::ssize(values)}, values);
  for (const Node* node : functions_) {
    std::vector<Tensor> operands = {tensor};
    if (node->is<Binary>()) {
      const Tensor constants = Dequantize(*node->input(1)->constant());
      operands.push_back(Tensor::Of<float>({1, 1, 1, 1}, {constants.values<float>()[channel % constants.size()]}));
    }
    tensor = node->op().Evaluate(operands, std::array{tensor.type()}).value()[0];
  }
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

std::vector<size_t> Epilogue::Variants() const {
  std::vector<std::vector<float>> constants(result_->shape()[1]);
  for (const Node* node : functions_) {
    if (!node->is<Binary>()) continue;
    const Tensor values = Dequantize(*node->input(1)->constant());
    for (size_t c = 0; c < constants.size(); ++c) constants[c].push_back(values.values<float>()[c % values.size()]);
  }
  return Ranks(constants);
}

// Each variant needs a layer of its own. A layer reads only consecutive channels, so the groups are also split and
// ordered to keep together the channels that a slice or a depthwise reader takes together. That needs a dense head,
// since a depthwise one cannot reorder its channels.
std::vector<size_t> Epilogue::Groups(std::span<const size_t> variants) const {
  const NodeRef<Conv2D> head(*head_);
  std::vector<std::vector<size_t>> keys(variants.size());
  for (const Use use : head && head->groups == 1 ? result_->uses() : std::span<const Use>()) {
    const NodeRef<Slice> slice(*use.node);
    const NodeRef<Conv2D> conv(*use.node);
    std::vector<size_t> wanted(variants.size());
    if (slice && slice->step[1] == 1 && !is_uniform()) {
      std::fill_n(wanted.begin() + slice->start[1], slice->shape[1], 1);
    } else if (conv && IsOnKpu(conv) && IsDepthwise(conv)) {
      wanted = Epilogue(conv, conv->clamp).Variants();
    }
    for (size_t c = 0; c < keys.size(); ++c) keys[c].push_back(wanted[c]);
  }
  for (size_t c = 0; c < keys.size(); ++c) keys[c].push_back(variants[c]);
  return Ranks(keys);
}

Curve Epilogue::CurveOf(std::span<const size_t> variants, size_t variant, Range domain) const {
  if (functions_.empty()) return Curve::Ramp(Encoding::Of(result_), clamp_);
  std::vector<Spread> typical;
  for (size_t c = 0; c < std::min(variants.size(), head_->spreads.size()); ++c) {
    if (variants[c] == variant) typical.push_back(head_->spreads[c]);
  }
  const int64_t channel = std::ranges::find(variants, variant) - variants.begin();
  const auto function = [&](std::vector<float> values) { return Evaluate(std::move(values), channel); };
  return Curve::Fit(function, Encoding::Of(result_), domain, typical);
}

Stencil Epilogue::After(std::vector<Filter> filters, int64_t zero) const {
  const std::vector<size_t> variants = Variants();
  std::vector<std::shared_ptr<const Curve>> curves;
  for (size_t variant = 0; variant <= std::ranges::max(variants); ++variant)
    curves.push_back(std::make_shared<const Curve>(CurveOf(variants, variant, Domain(filters))));
  Stencil stencil{std::move(filters), curves[0], zero};

  const std::vector<size_t> groups = Groups(variants);
  if (std::ranges::max(groups) == 0) return stencil;
  stencil.group_curves.resize(std::ranges::max(groups) + 1);
  for (size_t c = 0; c < groups.size(); ++c) {
    stencil.filters[c].group = groups[c];
    stencil.group_curves[groups[c]] = curves[variants[c]];
  }
  return stencil;
}

// The curve spans just the arguments over which the rounded result changes, so nothing outside it needs a level.
Encoding Epilogue::AccumulatorEncoding(const Stencil& stencil) const {
  if (functions_.empty()) return Encoding::Of(result_);
  const Curve& curve = *stencil.curve;
  const double least = std::min(curve.pieces.front().start, 0.0);
  const double scale = (std::max(curve.pieces.back().start, 0.0) - least) / 254;
  return {scale, static_cast<int32_t>(std::ceil(-least / scale))};
}

StatusOr<Value*> Epilogue::OnCpu(Emitter& emitter, Value* accumulators, std::string_view reason) const {
  const Encoding stored = Encoding::Of(accumulators);
  Value* value = accumulators;
  if (stored.Level(clamp_.min) > 0 || stored.Level(clamp_.max) < 255) {
    KILN_ASSIGN_OR_RETURN(value, emitter.OnCpu(Clamp{clamp_}, {&value, 1}, reason));
  }
  for (const Node* node : functions_) {
    std::vector<Value*> operands(node->inputs().begin(), node->inputs().end());
    operands[0] = value;
    KILN_ASSIGN_OR_RETURN(value, emitter.OnCpu(node->op(), operands, reason));
  }
  KILN_RETURN_IF_ERROR(emitter.graph().SetEncoding(value, DType::kUInt8, result_->type().quantization));
  return value;
}

}  // namespace kiln::k210::lowering
