#include "kernels/bound_kernel.h"

#include <algorithm>

namespace kiln::kernels {
namespace {

// Parts start on cache lines, to avoid false sharing.
constexpr int kCacheLine = 64;

// Takes a share of the outermost loop that is long enough.
bool NarrowLoops(Loops& loops, Part part) {
  int loop = kMaxLoops - 1;
  while (loop > 0 && loops.size[loop] % part.count != 0 && loops.size[loop] < 4 * part.count) --loop;
  const Interval share = part.Of(loops.size[loop], loop == 0 ? kCacheLine : 1);
  loops.size[loop] = share.size();
  for (int operand = 0; operand < Loops::kOperands; ++operand)
    loops.first[operand] =
        static_cast<int32_t>(loops.first[operand] + int64_t{share.begin} * loops.stride[operand][loop]);
  return share.size() > 0;
}

}  // namespace

BoundKernel::BoundKernel(const Kernel& kernel, std::span<const InstructionSet> sets)
    : kernel_(kernel),
      entry_point_(FindEntryPoint(sets, kernel.index())),
      whole_(kernel.Share({0, 1}).value_or(Region{})) {
  size_t outputs = 0;
  for (const Operand& operand : kernel.Operands()) {
    const bool is_output = operand.role == Operand::Role::kOutput;
    slots_.push_back({operand, operand.is_read() ? input_count_++ : is_output ? outputs++ : 0, nullptr});
  }
  Kernel half = kernel;
  Region region{};
  is_divisible_ = Narrow(half, region, nullptr, {0, 2});
}

void BoundKernel::PinInput(size_t input, const uint8_t* address) {
  for (Slot& slot : slots_) {
    if (slot.operand.is_read() && slot.index == input) slot.pinned = address;
  }
}

void BoundKernel::Locate(const Addresses& at, void** operands) const {
  for (const auto& [operand, index, pinned] : slots_) {
    *operands++ = operand.is_read() ? const_cast<uint8_t*>(pinned != nullptr ? pinned : at.inputs[index])
                  : operand.role == Operand::Role::kOutput  ? at.outputs[index]
                  : operand.role == Operand::Role::kScratch ? at.scratch
                                                            : nullptr;
  }
}

bool BoundKernel::Narrow(Kernel& share, Region& region, void** operands, Part part) const {
  if (const std::optional<Region> own = share.Share(part)) {
    region = *own;
    return region.rows.size() > 0 && region.channels.size() > 0;
  }
  const Kernel::RowParameter rows = share.Rows();
  if (Loops* const* loops = std::get_if<Loops*>(&rows)) return NarrowLoops(**loops, part);
  int32_t* const* count = std::get_if<int32_t*>(&rows);
  if (count == nullptr || **count == 0) return part.index == part.count - 1;

  const auto item_bytes = [&](const Operand& operand) {
    const bool has_items = operand.role == Operand::Role::kInput || operand.role == Operand::Role::kOutput;
    return has_items ? static_cast<int64_t>(operand.bytes) / **count : 0;
  };
  const auto output =
      std::ranges::find(slots_, Operand::Role::kOutput, [](const Slot& slot) { return slot.operand.role; });
  const auto granule = Most<int64_t>(kCacheLine / item_bytes(output->operand), 1);
  const Interval items = part.Of(**count, granule);
  for (size_t i = 0; operands != nullptr && i < slots_.size(); ++i)
    operands[i] = static_cast<uint8_t*>(operands[i]) + items.begin * item_bytes(slots_[i].operand);
  **count = items.size();
  return items.size() > 0;
}

bool BoundKernel::Run(const Addresses& at, Part part) const {
  void* operands[Kernel::kMaxOperands];
  Locate(at, operands);
  if (part.count == 1) return entry_point_(kernel_.parameters(), operands, whole_);
  Kernel share = kernel_;
  Region region{};
  return !Narrow(share, region, operands, part) || entry_point_(share.parameters(), operands, region);
}

bool BoundKernel::RunBand(const Addresses& at, const WindowAxis& band) const {
  void* operands[Kernel::kMaxOperands];
  Locate(at, operands);
  Kernel rows = kernel_;
  std::get<WindowParams*>(rows.Rows())->y = band;
  return entry_point_(rows.parameters(), operands, {{0, band.output}, whole_.channels});
}

}  // namespace kiln::kernels
