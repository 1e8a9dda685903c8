// Arena allocation by greedy first fit. Tensors that alias are first tied into groups, at fixed offsets from each
// other. Each group then takes the lowest address at which none of its members overlaps a placed tensor whose live
// range meets its own. Members keep their own live ranges, so other tensors can use the parts of a concat that are not
// written yet, or the dead rest of a sliced tensor.
//
// A state's home is where the steps read it, and nothing else uses those bytes. Its next value is written there in
// place once the old one is dead. For a sliding window, concat and slice are views, so the only copy is of the window's
// end to its start.
#include <algorithm>
#include <numeric>
#include <tuple>
#include <unordered_map>

#include "kiln/base/cancellation.h"
#include "schedule/memory.h"

namespace kiln {
namespace {

// Time 0 is before the first step, step i runs at time i + 1, and one more time follows the last step.
struct Member {
  int64_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
  size_t group = 0;
  int64_t offset = 0;  // Within the group.
};

struct Group {
  size_t space = 0;
  std::vector<size_t> members;
  int64_t bytes = 0;
  size_t first = 0;
  size_t last = 0;
  bool has_state = false;
};

class Planner {
 public:
  explicit Planner(const MemoryProblem& problem) : problem_(problem), end_(problem.steps.size() + 1) {
    FindLiveRanges();
    FindUpdates();
    for (size_t i = 0; i < problem_.steps.size(); ++i) elided_.push_back(ApplySharing(problem_.steps[i], i + 1));
    for (const MemoryProblem::State& state : problem_.states) homes_.push_back(HomeOf(state));
    for (const size_t home : homes_) GroupOf(home).last = members_[home].last = end_;
  }

  MemoryLayout Run() const {
    MemoryLayout layout{.elided = elided_};
    layout.offsets.resize(members_.size());
    for (size_t space = 0; space < problem_.alignments.size(); ++space) {
      layout.spaces.push_back(PlanSpace(space, layout.offsets));
    }
    for (const size_t home : homes_) layout.homes.push_back(layout.offsets[home]);
    layout.offsets.resize(problem_.tensors.size());
    return layout;
  }

  // At each time. Bytes that several live members of a group share count once.
  std::vector<int64_t> LiveBytes(size_t space) const {
    std::vector<int64_t> live(end_ + 1);
    std::vector<int64_t> counted_to(end_ + 1);
    for (const Group* group : GroupsIn(space)) {
      std::vector<size_t> members = group->members;
      std::ranges::sort(members, {}, [&](size_t tensor) { return members_[tensor].offset; });
      for (size_t time = group->first; time <= group->last; ++time) counted_to[time] = 0;
      for (const size_t tensor : members) {
        const Member& member = members_[tensor];
        for (size_t time = member.first; time <= member.last; ++time) {
          const int64_t end = std::max(counted_to[time], member.offset + member.bytes);
          live[time] += end - std::max(counted_to[time], member.offset);
          counted_to[time] = end;
        }
      }
    }
    return live;
  }

 private:
  void FindLiveRanges() {
    members_.resize(problem_.tensors.size());
    for (size_t time = 1; time < end_; ++time) {
      for (const size_t tensor : problem_.steps[time - 1].writes) members_[tensor].first = members_[tensor].last = time;
      for (const size_t tensor : problem_.steps[time - 1].reads) members_[tensor].last = time;
    }
    for (const size_t tensor : problem_.outputs) members_[tensor].last = end_;
    for (size_t tensor = 0; tensor < members_.size(); ++tensor) {
      Member& member = members_[tensor];
      member.bytes = problem_.tensors[tensor].bytes;
      member.group = tensor;
      groups_.push_back({problem_.tensors[tensor].space, {tensor}, member.bytes, member.first, member.last});
    }
  }

  // Traces each state's next value back through views to the tensor that first holds its bytes.
  void FindUpdates() {
    std::vector<size_t> origins(members_.size());
    std::iota(origins.begin(), origins.end(), 0);
    for (size_t time = 1; time < end_; ++time) {
      const MemoryProblem::Access& step = problem_.steps[time - 1];
      if (step.may_fail) last_failure_ = time;
      const bool keeps_bytes = step.sharing == Sharing::kView || step.sharing == Sharing::kContinue;
      if (keeps_bytes && step.view_offset == 0) origins[step.writes[0]] = origins[step.reads[0]];
    }
    for (const auto& [current, next] : problem_.states) {
      GroupOf(current).has_state = true;
      if (next) updated_by_.emplace(origins[*next], current);
    }
  }

  // Writes a state's next value over the old one, if nothing needs that any more.
  bool UpdatesInPlace(const MemoryProblem::Access& step, size_t time) {
    const auto found = step.writes.empty() ? updated_by_.end() : updated_by_.find(step.writes[0]);
    if (found == updated_by_.end() || time <= last_failure_) return false;
    const size_t current = found->second;
    const bool is_free = GroupOf(current).last < time || step.sharing == Sharing::kInPlace;
    if (!is_free || GroupOf(current).bytes != members_[current].bytes || !CanOverwrite(step, current, time))
      return false;
    Alias(step.writes[0], current, 0);
    return true;
  }

  // The home is the current value's buffer, unless copying the next value there would clobber another output. Then it
  // is an extra tensor.
  size_t HomeOf(const MemoryProblem::State& state) {
    const Member current = members_[state.current];
    const auto overlaps = [&](size_t tensor) {
      const Member& other = members_[tensor];
      return other.group == current.group && other.offset < current.offset + current.bytes &&
             current.offset < other.offset + other.bytes;
    };
    const bool next_overlaps = state.next && overlaps(*state.next);
    const bool is_in_place = next_overlaps && members_[*state.next].offset == current.offset;
    if (is_in_place || std::ranges::count_if(problem_.outputs, overlaps) == (next_overlaps ? 1 : 0))
      return state.current;
    members_.push_back({.bytes = current.bytes, .group = groups_.size()});
    groups_.push_back({0, {members_.size() - 1}, current.bytes});
    return members_.size() - 1;
  }

  Group& GroupOf(size_t tensor) { return groups_[members_[tensor].group]; }

  // Moves the whole group of `tensor` into the group of `anchor`, starting `distance` bytes after `anchor`.
  void Alias(size_t tensor, size_t anchor, int64_t distance) {
    const Group from = std::exchange(GroupOf(tensor), {});
    Group& to = GroupOf(anchor);
    const int64_t start = members_[anchor].offset + distance;
    for (const size_t moved : from.members) {
      members_[moved].group = members_[anchor].group;
      members_[moved].offset += start;
      to.members.push_back(moved);
    }
    to.bytes = std::max(to.bytes, start + from.bytes);
    to.first = std::min(to.first, from.first);
    to.last = std::max(to.last, from.last);
    to.has_state |= from.has_state;
  }

  // Aliases the step's result as its Sharing allows. Returns whether that leaves the step nothing to do.
  bool ApplySharing(const MemoryProblem::Access& step, size_t time) {
    if (step.sharing == Sharing::kView) {
      Alias(step.writes[0], step.reads[0], step.view_offset);
      return true;
    }
    if (step.sharing == Sharing::kConcat && CanLieEndToEnd(step)) {
      int64_t position = 0;
      for (const size_t part : step.reads)
        Alias(part, step.writes[0], std::exchange(position, position + members_[part].bytes));
      return true;
    }
    if (step.sharing == Sharing::kContinue) {
      Alias(step.writes[0], step.reads[0], 0);
    } else if (!UpdatesInPlace(step, time) && step.sharing == Sharing::kInPlace) {
      const auto victim = std::ranges::find_if(
          step.reads, [&](size_t read) { return !GroupOf(read).has_state && CanOverwrite(step, read, time); });
      if (victim != step.reads.end()) Alias(step.writes[0], *victim, 0);
    }
    return false;
  }

  // Each part must fill a group of its own, or its neighbours in that group would land on the other parts.
  bool CanLieEndToEnd(const MemoryProblem::Access& step) {
    const Group& whole = GroupOf(step.writes[0]);
    std::vector<size_t> groups;
    int64_t position = 0;
    for (const size_t part : step.reads) {
      const Group& group = GroupOf(part);
      if (group.space != whole.space || group.bytes != members_[part].bytes) return false;
      if (position % problem_.alignments[whole.space] != 0) return false;
      position += group.bytes;
      groups.push_back(members_[part].group);
    }
    std::ranges::sort(groups);
    return position == whole.bytes && std::ranges::adjacent_find(groups) == groups.end();
  }

  bool CanOverwrite(const MemoryProblem::Access& step, size_t read, size_t time) {
    const Member& victim = members_[read];
    const Group& result = GroupOf(step.writes[0]);
    if (victim.bytes != result.bytes || GroupOf(read).space != result.space || GroupOf(read).last > time) return false;
    // Another view of the same bytes would be read after they had changed.
    return std::ranges::all_of(step.reads, [&](size_t other) {
      const Member& member = members_[other];
      return member.group != victim.group || (member.offset == victim.offset && member.bytes == victim.bytes);
    });
  }

  std::vector<const Group*> GroupsIn(size_t space) const {
    std::vector<const Group*> groups;
    for (const Group& group : groups_) {
      if (group.space == space && !group.members.empty()) groups.push_back(&group);
    }
    return groups;
  }

  MemoryLayout::Space PlanSpace(size_t space, std::vector<int64_t>& offsets) const {
    const std::vector<int64_t> live = LiveBytes(space);
    const auto peak = std::ranges::max_element(live);
    const size_t time = std::min<size_t>(peak - live.begin(), end_ - 1);
    MemoryLayout::Space best{INT64_MAX, *peak, time == 0 ? 0 : time - 1};

    std::vector<const Group*> groups = GroupsIn(space);
    std::vector<int64_t> trial = offsets;
    const auto place = [&] {
      CancellationPoint();
      const int64_t bytes = Place(groups, problem_.alignments[space], trial);
      if (bytes >= best.bytes) return;
      best.bytes = bytes;
      offsets = trial;
    };
    const auto is_tight = [&] { return best.bytes - best.lower_bound < problem_.alignments[space]; };

    // No one order is best for every network, and each is cheap to try.
    using Priority = double (*)(const Group&);
    constexpr Priority kPriorities[] = {
        [](const Group& g) { return static_cast<double>(g.bytes); },
        [](const Group& g) { return static_cast<double>(g.bytes) * static_cast<double>(g.last - g.first + 1); },
        [](const Group& g) { return -static_cast<double>(g.first); },
        [](const Group& g) { return static_cast<double>(g.last); }};
    for (const Priority priority : kPriorities) {
      if (is_tight()) break;
      std::ranges::stable_sort(groups, std::greater(), [&](const Group* group) { return priority(*group); });
      place();
    }
    // Then, repeatedly, the groups that end above the lower bound move to the front of the order.
    constexpr size_t kMostRounds = 200, kMostWork = 50'000;
    for (size_t round = 0; !is_tight() && round < std::min(kMostRounds, kMostWork / groups.size()); ++round) {
      std::ranges::stable_partition(groups, [&](const Group* group) {
        const size_t tensor = group->members[0];
        return trial[tensor] - members_[tensor].offset + group->bytes > best.lower_bound;
      });
      place();
    }
    return best;
  }

  // Places the groups in the order given, and returns the bytes used.
  int64_t Place(std::span<const Group* const> groups, int64_t alignment, std::vector<int64_t>& offsets) const {
    // Placed tensors by time. Two live ranges meet if one is live at the other's start.
    std::vector<std::vector<size_t>> live_at(end_ + 1), starting_at(end_ + 1);
    int64_t total = 0;
    for (const Group* group : groups) {
      std::vector<std::pair<int64_t, int64_t>> blocked;  // Open intervals in which the group may not start.
      for (const size_t tensor : group->members) {
        const Member& member = members_[tensor];
        for (size_t time = member.first; time <= member.last; ++time) {
          for (const size_t other : time == member.first ? live_at[time] : starting_at[time]) {
            const int64_t start = offsets[other] - member.offset;
            blocked.emplace_back(start - member.bytes, start + members_[other].bytes);
          }
        }
      }
      std::ranges::sort(blocked);
      int64_t base = 0;
      for (const auto& [low, high] : blocked) {
        if (low < base && base < high) base = RoundUp(high, alignment);
      }

      for (const size_t tensor : group->members) {
        const Member& member = members_[tensor];
        offsets[tensor] = base + member.offset;
        starting_at[member.first].push_back(tensor);
        for (size_t time = member.first; time <= member.last; ++time) live_at[time].push_back(tensor);
      }
      total = std::max(total, base + group->bytes);
    }
    return total;
  }

  const MemoryProblem& problem_;
  size_t end_;
  std::vector<Member> members_;
  std::vector<Group> groups_;
  std::vector<bool> elided_;
  std::unordered_map<size_t, size_t> updated_by_;  // From the origin of a state's next value to its current one.
  size_t last_failure_ = 0;                        // The time of the last step that may fail.
  std::vector<size_t> homes_;
};

}  // namespace

MemoryLayout PlanMemory(const MemoryProblem& problem) { return Planner(problem).Run(); }

// An empty step is inserted before each real one, to measure what is live between steps.
std::vector<StepUse> MainMemoryUse(const MemoryProblem& problem) {
  MemoryProblem spaced = problem;
  spaced.steps.assign(2 * problem.steps.size(), {});
  for (size_t i = 0; i < problem.steps.size(); ++i) spaced.steps[2 * i + 1] = problem.steps[i];
  const std::vector<int64_t> live = Planner(spaced).LiveBytes(0);
  std::vector<StepUse> uses(problem.steps.size());
  for (size_t i = 0; i < uses.size(); ++i) uses[i] = {live[2 * i + 1], live[2 * i + 2]};
  return uses;
}

}  // namespace kiln
