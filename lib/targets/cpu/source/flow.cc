#include "targets/cpu/source/flow.h"

#include <algorithm>

#include "targets/cpu/source/interface.h"

namespace kiln::cpu {
namespace {

class FlowWriter {
 public:
  FlowWriter(const Plan& plan, std::span<const std::string> calls) : plan_(plan), calls_(calls) {}

  std::string Write() && {
    const auto is_loop = [](const Step& step) { return step.control && step.control->is_loop(); };
    if (std::ranges::any_of(plan_.steps, is_loop)) Line(Formatted("int32_t iterations_left = %d;", kMaxTrips));
    if (!plan_.state.empty()) Line("ResumeState(m);");
    WriteBlock(plan_.state, 0, plan_.steps.size(), {});
    return std::move(text_);
  }

 private:
  void Line(const std::string& line) { text_ += std::string(2 * depth_, ' ') + line + "\n"; }
  void Open(const std::string& line) {
    Line(line + " {");
    ++depth_;
  }
  void Close() {
    --depth_;
    Line("}");
  }

  void Copy(const Buffer& from, const Buffer& to) {
    if (from != to) Line(Formatted("Move(%s, %s, %d);", AddressOf(to), AddressOf(from), from.bytes));
  }

  void WriteBlock(std::span<const Carried> carried, size_t begin, size_t end, std::span<const Control::Copy> rows) {
    const size_t loop = depth_ - 1;
    for (const Carried& one : carried) Copy(one.home, one.current);
    for (size_t i = begin; i < end; ++i) {
      if (const std::optional<Control>& control = plan_.steps[i].control) {
        WriteControl(*control, i + 1);
        i += control->steps;
      } else if (!calls_[i].empty()) {
        Line(calls_[i]);
      }
    }
    for (const auto& [from, to] : rows)
      Line(Formatted("Move(m.arena(%d + iteration%d * %d), %s, %d);", to.offset, loop, from.bytes, AddressOf(from),
                     from.bytes));
    for (const Carried& one : carried) Copy(one.next, one.home);
  }

  void WriteControl(const Control& control, size_t begin) {
    if (!control.is_loop()) Open(Formatted("if (%sIsTrue(%s))", control.runs_if ? "" : "!", AddressOf(control.guard)));
    if (!control.failure.empty()) Line("return false;");
    for (const auto& [from, to] : control.enter) Copy(from, to);
    if (control.is_loop()) {
      const std::string iteration = Formatted("iteration%d", depth_);
      const std::string goes_on = control.condition.bytes > 0 ? Formatted("IsTrue(%s)", AddressOf(control.condition))
                                                              : Formatted("%s < %d", iteration, control.trips);
      Open(Formatted("for (int32_t %s = 0; %s; ++%s)", iteration, goes_on, iteration));
      Line("if (--iterations_left < 0) return false;");
      Line(Formatted("*static_cast<int64_t*>(%s) = %s;", AddressOf(control.index), iteration));
    }
    WriteBlock(control.carried, begin, begin + control.steps, control.rows);
    if (control.is_loop()) Close();
    for (const auto& [from, to] : control.leave) Copy(from, to);
    if (!control.is_loop()) Close();
  }

  const Plan& plan_;
  std::span<const std::string> calls_;
  std::string text_;
  size_t depth_ = 1;
};

}  // namespace

std::string WriteFlow(const Plan& plan, std::span<const std::string> calls) { return FlowWriter(plan, calls).Write(); }

}  // namespace kiln::cpu
