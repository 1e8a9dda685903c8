#include "runtime/control_record.h"

#include <algorithm>

namespace kiln {
namespace {

struct ControlHeader {
  int64_t steps, runs_if, trips;
  Buffer guard, condition, index;
  uint64_t carried, enter, leave, rows;
};

bool IsSound(const Control& control, const BufferCheck& is_inside) {
  const auto copies = [&](int64_t times) {
    return [&is_inside, times](const Control::Copy& copy) {
      return is_inside(copy.from, false) && is_inside(copy.to, true) && copy.to.bytes == times * copy.from.bytes;
    };
  };
  return control.trips >= 0 && (control.is_loop() || control.trips == 1) &&
         (control.rows.empty() || control.trips <= kMaxTrips) && is_inside(control.guard, false) &&
         is_inside(control.condition, false) && is_inside(control.index, true) &&
         (control.index.bytes == 0 || control.index.bytes == sizeof(int64_t)) &&
         std::ranges::all_of(control.carried, [&](const Carried& one) { return kiln::IsSound(one, is_inside); }) &&
         std::ranges::all_of(control.enter, copies(1)) && std::ranges::all_of(control.leave, copies(1)) &&
         std::ranges::all_of(control.rows, copies(control.trips));
}

}  // namespace

Bytes EncodeControl(const Control& control) {
  Bytes bytes = ToBytes(ControlHeader{control.steps, control.runs_if ? 1 : 0, control.trips, control.guard,
                                      control.condition, control.index, control.carried.size(), control.enter.size(),
                                      control.leave.size(), control.rows.size()});
  for (const ByteView list : {AsBytes(control.carried), AsBytes(control.enter), AsBytes(control.leave),
                              AsBytes(control.rows), AsBytes(control.failure)}) {
    AppendBytes(bytes, list);
  }
  return bytes;
}

std::optional<Control> DecodeControl(ByteView bytes) {
  ByteReader reader(bytes);
  const auto header = reader.Read<ControlHeader>();
  Control control{.steps = header.steps,
                  .guard = header.guard,
                  .runs_if = header.runs_if != 0,
                  .trips = header.trips,
                  .condition = header.condition,
                  .index = header.index,
                  .carried = reader.ReadArray<Carried>(header.carried),
                  .enter = reader.ReadArray<Control::Copy>(header.enter),
                  .leave = reader.ReadArray<Control::Copy>(header.leave),
                  .rows = reader.ReadArray<Control::Copy>(header.rows)};
  control.failure = AsText(reader.rest());
  return reader.ok() ? std::optional(std::move(control)) : std::nullopt;
}

bool IsSound(const Carried& carried, const BufferCheck& is_inside) {
  const auto& [home, current, next] = carried;
  return is_inside(home, true) && is_inside(current, true) && is_inside(next, false) && current.bytes == home.bytes &&
         next.bytes == home.bytes;
}

bool AreControlsSound(std::span<const Step> steps, const BufferCheck& is_inside) {
  std::vector<int64_t> ends = {std::ssize(steps)};  // Of the plan, and of each Control around the step.
  for (int64_t i = 0; i < std::ssize(steps); ++i) {
    while (ends.back() == i) ends.pop_back();
    const std::optional<Control>& control = steps[i].control;
    if (!control) continue;
    if (control->steps < 0 || control->steps >= ends.back() - i || ends.size() > kMaxNesting) return false;
    if (!IsSound(*control, is_inside)) return false;
    ends.push_back(i + 1 + control->steps);
  }
  return true;
}

}  // namespace kiln
