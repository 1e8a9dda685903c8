#include "schedule/memory.h"

#include "support.h"

namespace kiln::test {
namespace {

// Tensor 0 is the input and the last one the output, all in one memory.
MemoryProblem Problem(const std::vector<int64_t>& sizes, std::vector<MemoryProblem::Access> steps) {
  MemoryProblem problem{.alignments = {4}, .inputs = {0}, .outputs = {sizes.size() - 1}, .steps = std::move(steps)};
  for (const int64_t bytes : sizes) problem.tensors.push_back({0, bytes});
  return problem;
}

MemoryLayout Checked(const MemoryProblem& problem) {
  MemoryLayout layout = PlanMemory(problem);
  Must(CheckMemory(problem, layout));
  return layout;
}

// Any mix of the kinds of step, over two memories.
MemoryProblem RandomProblem() {
  MemoryProblem problem{.alignments = {4, 16}, .tensors = {{0, 32}, {1, 32}}, .inputs = {0, 1}};
  const auto pick = [&] {
    const int64_t count = std::ssize(problem.tensors);
    return static_cast<size_t>(RandomInt(std::max<int64_t>(count - 5, 0), count - 1));
  };
  for (int64_t steps = RandomInt(1, 25); steps > 0; --steps) {
    MemoryProblem::Access step{{pick(), pick()}, {problem.tensors.size()}, static_cast<Sharing>(RandomInt(0, 3))};
    MemoryProblem::Block result = problem.tensors[step.reads[0]];
    if (step.sharing == Sharing::kNone)
      result = {static_cast<size_t>(RandomInt(0, 1)), RandomInt(1, 8) * RandomInt(7, 8)};
    if (step.sharing == Sharing::kConcat) result.bytes += problem.tensors[step.reads[1]].bytes;
    if (step.sharing == Sharing::kView) {
      step.reads.pop_back();
      step.view_offset = RandomInt(0, (result.bytes - 1) / 16) * 16;
      result.bytes =
          RandomInt(0, 1) == 0 ? result.bytes - step.view_offset : RandomInt(1, result.bytes - step.view_offset);
    }
    problem.tensors.push_back(result);
    problem.steps.push_back(step);
  }
  problem.outputs = {pick(), problem.tensors.size() - 1};
  return problem;
}

}  // namespace

TEST_CASE("the planner reaches the lower bound where first fit would not") {
  // In order of use, the third tensor fits neither in the first one's gap nor beside the second.
  const MemoryLayout layout = Checked(Problem({512, 640, 1024}, {{{0}, {1}}, {{1}, {2}}}));
  CHECK(layout.spaces[0].lower_bound == 1664);
  CHECK(layout.spaces[0].bytes == 1664);
  CHECK(layout.spaces[0].fullest_step == 1);
}

TEST_CASE("scratch counts only while its step runs") {
  CHECK(Checked(Problem({8, 8, 100, 64}, {{{0}, {1, 2}}, {{1}, {3}}})).spaces[0].bytes == 116);
}

TEST_CASE("a step runs in place only over a tensor that nothing reads later") {
  CHECK(
      Checked(Problem({40, 40, 40}, {{{0}, {1}, Sharing::kInPlace}, {{1}, {2}, Sharing::kInPlace}})).spaces[0].bytes ==
      40);
  CHECK(Checked(Problem({40, 40, 40}, {{{0}, {1}, Sharing::kInPlace}, {{0, 1}, {2}, Sharing::kInPlace}}))
            .spaces[0]
            .bytes == 80);
  // Tensor 1 is a view of tensor 0 that is still needed.
  const MemoryLayout layout =
      Checked(Problem({40, 40, 40, 4}, {{{0}, {1}, Sharing::kView}, {{0}, {2}, Sharing::kInPlace}, {{1, 2}, {3}}}));
  CHECK(layout.offsets[2] != layout.offsets[0]);
}

TEST_CASE("a view of a part frees the rest") {
  const MemoryLayout layout = Checked(Problem({100, 20, 80}, {{{0}, {1}, Sharing::kView, 80}, {{1}, {2}}}));
  CHECK(layout.offsets == std::vector<int64_t>{0, 80, 0});
  CHECK(layout.spaces[0].lower_bound == 100);
}

TEST_CASE("a view that goes on past its operand keeps those bytes free") {
  const MemoryProblem problem = Problem({8, 8, 16, 8}, {{{0}, {1}}, {{1}, {2}, Sharing::kView}, {{0, 2}, {3}}});
  CHECK(Checked(problem).spaces[0].bytes == 32);
  ExpectError(CheckMemory(problem, {{8, 0, 0, 16}, {false, true, false}, {{.bytes = 32}}}), {"step 1"});
}

TEST_CASE("the parts of a concat are written in place if they are distinct and aligned") {
  const auto concat = [](int64_t first_bytes, size_t second) {
    return Checked(
        Problem({4, first_bytes, 8, first_bytes + 8}, {{{0}, {1}}, {{0}, {2}}, {{1, second}, {3}, Sharing::kConcat}}));
  };
  CHECK(concat(8, 2).elided[2]);
  CHECK(concat(8, 2).spaces[0].bytes == 20);
  CHECK_FALSE(concat(8, 1).elided[2]);
  CHECK_FALSE(concat(6, 2).elided[2]);
}

TEST_CASE("the checker refuses each kind of unsound plan") {
  const MemoryProblem problem =
      Problem({8, 8, 8, 8}, {{{0}, {1}, Sharing::kInPlace}, {{1}, {2}, Sharing::kView}, {{0, 2}, {3}}});
  const auto check = [&](std::vector<int64_t> offsets, std::vector<bool> elided = {false, true, false}) {
    return CheckMemory(problem, {std::move(offsets), std::move(elided), {{.bytes = 32}}});
  };
  Must(check({0, 8, 8, 16}));
  ExpectError(check({0, 0, 0, 16}), {"step 0", "overwrites tensor 0"});
  ExpectError(check({0, 8, 8, 12}), {"step 2", "overwrites tensor 2"});
  ExpectError(check({0, 8, 16, 24}), {"step 1", "not where its contents are"});
  ExpectError(check({0, 8, 8, 16}, {true, true, false}), {"step 0", "nothing runs"});
  ExpectError(check({0, 8, 8, 18}), {"misaligned"});
  ExpectError(check({0, 8, 8, 28}), {"outside"});
}

TEST_CASE("random problems get sound plans") {
  for (int trial = 0; trial < 3000; ++trial) {
    CAPTURE(trial);
    for (const MemoryLayout::Space& space : Checked(RandomProblem()).spaces) REQUIRE(space.bytes >= space.lower_bound);
  }
}

}  // namespace kiln::test
