// Scheduling for a low memory peak, by beam search over the sets of steps that have run. What is live depends only on
// that set, so of two orders that reach one, the one with the lower peak dominates.
#include <algorithm>
#include <numeric>
#include <random>
#include <tuple>
#include <unordered_set>

#include "kiln/base/cancellation.h"
#include "schedule/memory.h"

namespace kiln {
namespace {

// The work grows with the beam's width times the square of the number of steps.
constexpr size_t kMostSteps = 2000;
constexpr size_t kWidestBeam = 64;
constexpr size_t kWork = 20'000'000;

struct State {
  std::vector<size_t> order, ready;
  std::vector<int> reads_left;  // For each block.
  std::vector<int> waits_for;   // For each step.
  int64_t live = 0, peak = 0;
  uint64_t hash = 0;
};

struct Move {
  int64_t peak, live;
  size_t step, state;
  uint64_t hash;
};

class OrderSearch {
 public:
  // A view counts as the block that it aliases.
  explicit OrderSearch(const MemoryProblem& problem)
      : problem_(problem), block_(problem.tensors.size()), successors_(problem.steps.size()) {
    std::iota(block_.begin(), block_.end(), 0);
    start_.reads_left.resize(block_.size());
    std::vector<std::optional<size_t>> writer(block_.size());
    std::mt19937_64 random;  // NOLINT(bugprone-random-generator-seed): the same order every time.
    for (size_t i = 0; i < problem.steps.size(); ++i) {
      const MemoryProblem::Access& step = problem.steps[i];
      if (step.sharing == Sharing::kView) block_[step.writes[0]] = block_[step.reads[0]];
      start_.waits_for.push_back(0);
      for (const size_t read : step.reads) {
        ++start_.reads_left[block_[read]];
        if (const std::optional<size_t> before = writer[read]) {
          successors_[*before].push_back(i);
          ++start_.waits_for[i];
        }
      }
      for (const size_t write : step.writes) writer[write] = i;
      if (start_.waits_for[i] == 0) start_.ready.push_back(i);
      keys_.push_back(random());
    }
    for (const size_t output : problem.outputs) ++start_.reads_left[block_[output]];
    for (const size_t input : problem.inputs) start_.live += start_.reads_left[input] > 0 ? Bytes(input) : 0;
    // No order has a peak below what one step needs, so the search starts from that floor.
    for (const MemoryProblem::Access& step : problem.steps) {
      int64_t bytes = Written(step) - (MayReplace(step) ? Bytes(step.writes[0]) : 0);
      for (const size_t block : BlocksRead(step)) bytes += Bytes(block);
      start_.peak = std::max(start_.peak, bytes);
    }
  }

  int64_t floor() const { return start_.peak; }

  std::vector<size_t> Run() const {
    const size_t count = problem_.steps.size();
    const size_t width = std::clamp<size_t>(kWork / (count * count), 1, kWidestBeam);
    std::vector<State> beam = {start_};
    while (beam[0].order.size() < count) {
      CancellationPoint();
      std::vector<Move> moves;
      for (size_t state = 0; state < beam.size(); ++state) {
        for (const size_t step : beam[state].ready) moves.push_back(Try(beam[state], state, step));
      }
      std::ranges::sort(moves, {}, [](const Move& m) { return std::tie(m.peak, m.live, m.state, m.step); });
      std::vector<State> next;
      std::unordered_set<uint64_t> seen;
      for (const Move& move : moves) {
        if (next.size() < width && seen.insert(move.hash).second) next.push_back(After(beam[move.state], move));
      }
      beam = std::move(next);
    }
    return beam[0].order;
  }

 private:
  int64_t Bytes(size_t tensor) const { return problem_.tensors[tensor].bytes; }

  static bool MayReplace(const MemoryProblem::Access& step) {
    return step.sharing != Sharing::kNone && step.sharing != Sharing::kView;
  }

  int64_t Written(const MemoryProblem::Access& step) const {
    int64_t bytes = 0;
    for (const size_t write : step.writes) bytes += block_[write] == write ? Bytes(write) : 0;
    return bytes;
  }

  std::vector<size_t> BlocksRead(const MemoryProblem::Access& step) const {
    std::vector<size_t> blocks;
    for (const size_t read : step.reads) blocks.push_back(block_[read]);
    std::ranges::sort(blocks);
    blocks.erase(std::ranges::unique(blocks).begin(), blocks.end());
    return blocks;
  }

  Move Try(const State& state, size_t index, size_t step) const {
    const MemoryProblem::Access& access = problem_.steps[step];
    int64_t freed = 0;
    for (const size_t block : BlocksRead(access)) {
      const auto reads = std::ranges::count_if(access.reads, [&](size_t read) { return block_[read] == block; });
      if (state.reads_left[block] == reads) freed += Bytes(block);
    }
    const int64_t replaced = MayReplace(access) ? std::min(freed, Bytes(access.writes[0])) : 0;
    int64_t live = state.live - freed;
    for (const size_t write : access.writes) live += state.reads_left[write] > 0 ? Bytes(write) : 0;
    return {std::max(state.peak, state.live + Written(access) - replaced), live, step, index, state.hash ^ keys_[step]};
  }

  State After(State state, const Move& move) const {
    state.order.push_back(move.step);
    std::erase(state.ready, move.step);
    for (const size_t read : problem_.steps[move.step].reads) --state.reads_left[block_[read]];
    for (const size_t successor : successors_[move.step]) {
      if (--state.waits_for[successor] == 0) state.ready.push_back(successor);
    }
    std::tie(state.live, state.peak, state.hash) = std::tie(move.live, move.peak, move.hash);
    return state;
  }

  const MemoryProblem& problem_;
  std::vector<size_t> block_;
  std::vector<std::vector<size_t>> successors_;
  std::vector<uint64_t> keys_;
  State start_;
};

int64_t Peak(const MemoryProblem& problem) {
  return std::ranges::max(MainMemoryUse(problem), {}, &StepUse::during).during;
}

}  // namespace

std::optional<std::vector<size_t>> OrderWithLowerPeak(const MemoryProblem& problem) {
  if (problem.steps.empty() || problem.steps.size() > kMostSteps) return std::nullopt;
  const OrderSearch search(problem);
  const int64_t peak = Peak(problem);
  if (peak <= search.floor()) return std::nullopt;
  std::vector<size_t> order = search.Run();
  MemoryProblem reordered = problem;
  std::ranges::transform(order, reordered.steps.begin(), [&](size_t step) { return problem.steps[step]; });
  if (Peak(reordered) >= peak) return std::nullopt;
  return order;
}

}  // namespace kiln
