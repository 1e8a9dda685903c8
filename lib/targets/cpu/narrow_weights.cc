#include "targets/cpu/narrow_weights.h"

#include <algorithm>

#include "kiln/base/narrow_tensor.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {
namespace {

using kernels::kPanelWidth;
using kernels::NarrowWeights;
using kernels::WeightFormat;

// Packs one filter as a channel of its panel. Its weights come as [input, tap], and a panel's steps are [tap, input].
class NarrowPacker {
 public:
  NarrowPacker(const NarrowTensor& narrow, NarrowWeights form)
      : form_(form),
        codes_(narrow.codes.Made()),
        scales_(narrow.scales.Made()),
        zeros_(narrow.zeros.Made()),
        split_(SplitAtAxis(codes_.shape(), 1)),
        filters_per_scale_(narrow.is_integer() ? narrow.block[0] : 1) {}

  void Pack(int64_t filter, uint8_t* panel, int64_t channel) const {
    const int64_t steps = split_.size * split_.inner;
    if (!HasScales(form_)) {
      const int16_t* from = &codes_.values<int16_t>()[filter * steps];
      ForEachStep([&](int64_t step) { reinterpret_cast<int16_t*>(panel)[step * kPanelWidth + channel] = *from++; });
      return;
    }
    const int64_t blocks = CeilDiv(steps, form_.block), block_bytes = BlockBytes(form_);
    for (int64_t block = 0, at = filter / filters_per_scale_ * blocks; block < blocks; ++block, ++at) {
      uint8_t* const head = panel + block * block_bytes;
      reinterpret_cast<float*>(head)[channel] = scales_.values<float>()[at];
      head[kernels::kFloatSize * kPanelWidth + channel] = zeros_.bytes()[at];
    }
    const uint8_t* from = &codes_.bytes()[filter * steps];
    const int has_nibbles = form_.format == WeightFormat::kUInt4 ? 1 : 0;
    ForEachStep([&](int64_t step) {
      const int32_t block = Narrow(step) / form_.block, place = Narrow(step) % form_.block;
      uint8_t& byte =
          panel[block * block_bytes + kernels::kBlockHeadBytes + int64_t{place >> has_nibbles} * kPanelWidth + channel];
      byte |= has_nibbles != 0 ? (*from++ & 15) << place % 2 * 4 : *from++;
    });
  }

 private:
  template <class Visit>
  void ForEachStep(const Visit& visit) const {
    for (int64_t input = 0; input < split_.size; ++input) {
      for (int64_t tap = 0; tap < split_.inner; ++tap) visit(tap * split_.size + input);
    }
  }

  NarrowWeights form_;
  Tensor codes_, scales_, zeros_;
  AxisSplit split_;
  int64_t filters_per_scale_;
};

Match WidenConstant(Node& node, Rewriter& rewriter) {
  const Tensor* constant = node.is<Constant>() ? node.result()->constant() : nullptr;
  if (constant == nullptr || constant->narrow() == nullptr) return NoMatch("not narrow weights");
  return rewriter.Replace(node, rewriter.Constant(constant->Made()));
}

}  // namespace

NarrowWeights NarrowFormOf(const Tensor& weights) {
  constexpr int64_t kLeastBlock = 8;
  const NarrowTensor* narrow = weights.narrow();
  if (narrow == nullptr || weights.type().rank() < 2) return {};
  const WeightFormat format = CodeOf<WeightFormat>(narrow->format).value();
  if (!narrow->is_integer()) return {format};
  const int64_t steps = weights.size() / weights.shape()[0];
  const bool has_one_block = narrow->scales.size() == narrow->scales.shape()[0];
  const int64_t block = has_one_block ? steps : steps == weights.shape()[1] ? narrow->block[1] : 0;
  return block >= kLeastBlock ? NarrowWeights{format, Narrow(block)} : NarrowWeights{};
}

StatusOr<Tensor> PackNarrow(const Tensor& weights, int64_t groups, const Tensor& head) {
  const NarrowWeights form = NarrowFormOf(weights);
  const int64_t filters = weights.shape()[0], group_filters = filters / groups;
  const int64_t panel_bytes = PanelBytes(form, weights.size() / filters),
                group_panels = CeilDiv(group_filters, kPanelWidth);
  const TensorType type{DType::kUInt8, {head.type().byte_size() + groups * group_panels * panel_bytes}};
  KILN_RETURN_IF_ERROR(Validate(type));
  const uint64_t origin = Fingerprint(head.bytes(), Fingerprint(ToBytes(groups), weights.origin().value_or(0)));
  return Tensor::Deferred(type, origin, [=] {
    Tensor packed(type);
    uint8_t* const panels = std::ranges::copy(head.bytes(), packed.mutable_bytes().data()).out;
    const NarrowPacker packer(*weights.narrow(), form);
    for (int64_t filter = 0; filter < filters; ++filter) {
      const int64_t column = filter / group_filters * group_panels * kPanelWidth + filter % group_filters;
      packer.Pack(filter, panels + column / kPanelWidth * panel_bytes, column % kPanelWidth);
    }
    return packed;
  });
}

Pass WidenWeights() { return RewritePass("cpu-widen-weights", {WidenConstant}); }

}  // namespace kiln::cpu
