#include "targets/k210/cpu.h"

#include <set>

namespace kiln::k210 {

Pass LegalizeForCpu(const TargetSettings& settings) {
  const Profile profile = Profile::Of(settings).value_or(Profile{&AllFirmware().front()});
  const bool early = profile.allows_v4 && profile.firmware->v4 == Firmware::V4::kEarly;
  std::vector<Pattern> patterns =
      early ? std::vector<Pattern>{RunInFloat, DecomposeFunction} : std::vector<Pattern>{Tabulate};
  for (const auto& group : {ConversionPatterns, ArithmeticPatterns, LayerPatterns, MovementPatterns, ResizePatterns}) {
    std::ranges::move(group(), std::back_inserter(patterns));
  }
  Pass exact = RewritePass("k210-legalize-for-cpu", patterns);
  if (profile.allows_v4) return exact;

  // RunOnBytes adds a rounding, so it is tried only after the exact patterns have reached a fixed point.
  patterns.emplace_back(RunOnBytes);
  return {exact.name, [exact, rest = RewritePass(exact.name, patterns)](Graph& graph) -> Status {
            KILN_RETURN_IF_ERROR(exact.run(graph));
            return rest.run(graph);
          }};
}

bool HasKmodelElements(const Node& node) {
  const auto fits = [](const TensorType& type) {
    return type.dtype == DType::kFloat32 || type.dtype == DType::kUInt8 || type.dtype == DType::kInt8;
  };
  return std::ranges::all_of(node.input_types(), fits) && fits(node.result()->type());
}

std::optional<float> ScalarOf(const Value* value) {
  if (value->constant() == nullptr || value->constant()->size() != 1) return std::nullopt;
  return CastTo(Dequantize(*value->constant()), DType::kFloat32).values<float>()[0];
}

bool EveryReader(const Value* value, const NodePredicate& accepts) {
  std::set<const Value*> seen;
  for (std::vector pending = {value}; !pending.empty();) {
    const std::span<const Use> uses = pending.back()->uses();
    pending.pop_back();
    for (const Use use : uses) {
      if (accepts(*use.node)) continue;
      if (!use.node->op().info().moves_data) return false;
      if (seen.insert(use.node->result()).second) pending.push_back(use.node->result());
    }
  }
  return true;
}

MergedAxes::MergedAxes(const Shape& shape, const std::function<int64_t(size_t)>& kind) {
  int64_t previous = kDistinct;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t current = kind(axis);
    if (shape[axis] == 1 && current != kDistinct) continue;
    if (current == kDistinct || current != previous) groups_.emplace_back();
    groups_.back().push_back(axis);
    previous = current;
  }
}

v4::Shape4 MergedAxes::Sizes(const Shape& shape) const {
  Shape sizes;
  for (const std::vector<size_t>& group : groups_) {
    int64_t& size = sizes.emplace_back(1);
    for (const size_t axis : group) size *= shape[axis];
  }
  return ToShape4(sizes);
}

v4::Shape4 MergedAxes::Firsts(const std::vector<int64_t>& per_axis, int32_t fill) const {
  std::vector<int64_t> firsts;
  for (const std::vector<size_t>& group : groups_) firsts.push_back(per_axis[group[0]]);
  return ToShape4(firsts, fill);
}

}  // namespace kiln::k210
