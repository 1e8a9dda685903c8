#include <algorithm>
#include <set>

#include "schedule/memory.h"

namespace kiln {
namespace {

class Checker {
 public:
  Checker(const MemoryProblem& problem, const MemoryLayout& layout)
      : problem_(problem), layout_(layout), reads_left_(problem.tensors.size()) {}

  Status Run() {
    for (size_t tensor = 0; tensor < problem_.tensors.size(); ++tensor) KILN_RETURN_IF_ERROR(CheckBounds(tensor));
    for (const MemoryProblem::Access& step : problem_.steps) {
      for (const size_t tensor : step.reads) ++reads_left_[tensor];
    }
    for (const size_t tensor : problem_.outputs) ++reads_left_[tensor];
    for (size_t i = 0; i < problem_.states.size(); ++i) KILN_RETURN_IF_ERROR(CheckHome(i));

    KILN_RETURN_IF_ERROR(WithContext(CheckStep({.writes = problem_.inputs}, false), "setting the inputs"));
    for (size_t i = 0; i < problem_.steps.size(); ++i) {
      const Status status = CheckStep(problem_.steps[i], layout_.elided[i]);
      if (!status.ok()) return WithContext(status, Formatted("step %d", i));
    }
    return OkStatus();
  }

 private:
  size_t Space(size_t tensor) const { return problem_.tensors[tensor].space; }
  int64_t Begin(size_t tensor) const { return layout_.offsets[tensor]; }
  int64_t End(size_t tensor) const { return Begin(tensor) + problem_.tensors[tensor].bytes; }
  bool Overlap(size_t a, size_t b) const {
    return Space(a) == Space(b) && std::max(Begin(a), Begin(b)) < std::min(End(a), End(b));
  }

  Status CheckBounds(size_t tensor) const {
    const bool inside = Begin(tensor) >= 0 && End(tensor) <= layout_.spaces[Space(tensor)].bytes;
    if (inside && Begin(tensor) % problem_.alignments[Space(tensor)] == 0) return OkStatus();
    return InternalError("tensor %d is misaligned or outside its memory", tensor);
  }

  Status CheckHome(size_t index) {
    const auto& [current, next] = problem_.states[index];
    const int64_t begin = layout_.homes[index], end = begin + problem_.tensors[current].bytes;
    const auto meets = [&](size_t tensor) {
      return Space(tensor) == 0 && std::max(Begin(tensor), begin) < std::min(End(tensor), end);
    };
    bool is_sound = Space(current) == 0 && begin >= 0 && end <= layout_.spaces[0].bytes;
    for (size_t other = 0; other < index; ++other) {
      const int64_t other_end = layout_.homes[other] + problem_.tensors[problem_.states[other].current].bytes;
      is_sound &= std::max(layout_.homes[other], begin) >= std::min(other_end, end);
    }
    if (begin != Begin(current)) {
      for (size_t tensor = 0; tensor < problem_.tensors.size(); ++tensor) is_sound &= !meets(tensor);
    } else if (!next || Begin(*next) != begin) {
      ++reads_left_[current];  // It must survive a failed run, so it is live to the end.
      is_sound &= std::ranges::count_if(problem_.outputs, meets) == (next && meets(*next) ? 1 : 0);
    }
    return is_sound ? OkStatus() : InternalError("the home of state %d has bytes that are needed otherwise", index);
  }

  // Whether the result's bytes already hold what the step would write.
  bool IsInPlaceAlready(const MemoryProblem::Access& step) const {
    const size_t result = step.writes[0];
    if (std::ranges::any_of(step.reads, [&](size_t read) { return Space(read) != Space(result); })) return false;
    if (step.sharing == Sharing::kView) {
      // A view may extend past its operand, but only into bytes that are not live.
      const int64_t end = End(step.reads[0]);
      const auto is_in_the_way = [&](size_t other) { return Overlap(result, other) && End(other) > end; };
      return Begin(result) == Begin(step.reads[0]) + step.view_offset &&
             (End(result) <= end || std::ranges::none_of(live_, is_in_the_way));
    }
    int64_t position = Begin(result);
    for (const size_t part : step.reads) {
      if (Begin(part) != std::exchange(position, End(part))) return false;
    }
    return step.sharing == Sharing::kConcat && position == End(result);
  }

  Status CheckStep(const MemoryProblem::Access& step, bool elided) {
    for (const size_t read : step.reads) {
      if (!live_.contains(read)) return InternalError("tensor %d is read before it is written", read);
      --reads_left_[read];
    }
    if ((elided || step.sharing == Sharing::kView) && !(elided && IsInPlaceAlready(step))) {
      return InternalError("nothing runs, but tensor %d is not where its contents are", step.writes[0]);
    }

    if (step.sharing == Sharing::kContinue && Begin(step.writes[0]) != Begin(step.reads[0])) {
      return InternalError("tensor %d is not where its first part is", step.writes[0]);
    }

    const bool may_replace = step.sharing == Sharing::kInPlace || step.sharing == Sharing::kContinue;
    for (const size_t write : step.writes) {
      const bool is_result = write == step.writes[0];
      for (const size_t other : live_) {
        const bool replaced = is_result && may_replace && reads_left_[other] == 0 && Begin(other) == Begin(write) &&
                              End(other) == End(write);
        if (Overlap(write, other) && !replaced && !(elided && is_result)) {
          return InternalError("writing tensor %d overwrites tensor %d, which is still needed", write, other);
        }
      }
      live_.insert(write);
    }
    std::erase_if(live_, [&](size_t tensor) { return reads_left_[tensor] == 0; });
    return OkStatus();
  }

  const MemoryProblem& problem_;
  const MemoryLayout& layout_;
  std::vector<int64_t> reads_left_;
  std::set<size_t> live_;
};

}  // namespace

Status CheckMemory(const MemoryProblem& problem, const MemoryLayout& layout) {
  return WithContext(Checker(problem, layout).Run(), "the memory plan is unsound");
}

}  // namespace kiln
