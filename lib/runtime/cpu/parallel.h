// Sharing one step among a session's threads. No result depends on how its step is cut.
#pragma once

#include <algorithm>

#include "kernels/params.h"
#include "kiln/runtime/executor.h"

namespace kiln::cpu {

using kernels::Interval;

/// One thread's share of a step.
struct Part {
  int index, count;
  uint8_t* scratch;

  /// Its share of `size` things, which starts at a multiple of `granule`. It may be empty.
  Interval Of(int64_t size, int64_t granule = 1) const {
    if (count == 1) return {0, Narrow(size)};
    const auto edge = [&](int64_t i) { return Narrow(std::min(CeilDiv(size, granule) * i / count * granule, size)); };
    return {edge(index), edge(index + 1)};
  }
};

/// Calls body(part) for as many parts as a step of about this many cycles is worth.
template <class Body>
void InParts(const StepBuffers& buffers, double cycles, const Body& body) {
  // Handing over a part, and the cache lines that it reads, takes about half a microsecond.
  constexpr double kLeastCycles = 2000;
  const int count =
      buffers.pool == nullptr ? 1 : static_cast<int>(std::min<double>(buffers.pool->size(), cycles / kLeastCycles));
  if (count <= 1) return body(Part{0, 1, buffers.scratch});
  // The caller's own part is the last, so that it is the one that keeps the step's own scratch memory.
  auto task = [&](int index) {
    const internal::DefaultFloatEnvironment environment;  // The thread may be the host's.
    body(Part{index, count, index == count - 1 ? buffers.scratch : buffers.more_scratch[index]});
  };
  buffers.pool->Run(count, [](void* context, int index) { (*static_cast<decltype(task)*>(context))(index); }, &task);
}

inline double Iterations(const kernels::Loops& loops) {
  double count = 1;
  for (const int32_t size : loops.size) count *= size;
  return count;
}

/// Narrows the loops to a part's share of the outermost one that is long enough. False if that is empty.
inline bool NarrowLoops(kernels::Loops& loops, Part part) {
  if (part.count == 1) return true;
  int loop = kernels::kMaxLoops - 1;
  while (loop > 0 && loops.size[loop] % part.count != 0 && loops.size[loop] < 4 * part.count) --loop;
  const Interval share = part.Of(loops.size[loop], loop == 0 ? kAlignment : 1);
  if (share.size() == 0) return false;
  loops.size[loop] = share.size();
  for (int operand = 0; operand < kernels::Loops::kOperands; ++operand) {
    loops.first[operand] = Narrow(loops.first[operand] + int64_t{share.begin} * loops.stride[operand][loop]);
  }
  return true;
}

}  // namespace kiln::cpu
