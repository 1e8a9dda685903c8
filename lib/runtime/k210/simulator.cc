// Makes a kmodel a Program, which runs on a simulated board.
#include <algorithm>
#include <ranges>

#include "kiln/base/cancellation.h"
#include "kiln/runtime/executor.h"
#include "runtime/k210/inspect.h"

namespace kiln::k210 {
namespace {

class Simulation final : public Session::Backend {
 public:
  Simulation(const Kmodel& model, const NetInfo& info)
      : model_(model), info_(info), board_(model.constants, model.main_bytes) {}

  Status Run(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs) override {
    return Trace(inputs, outputs, nullptr);
  }

  Status Trace(std::span<const ByteView> inputs, std::span<const std::span<uint8_t>> outputs,
               const StepObserver& observer) override {
    // A step may have become any number of operations, but KPU layers correspond one to one. So only those get names.
    auto steps = info_.steps |
                 std::views::filter([](const StepInfo& step) { return step.device == "kpu" && step.op == "conv2d"; });
    auto step = steps.begin();
    Feed(model_, inputs, board_);
    for (size_t i = 0; i < model_.operations.size(); ++i) {
      CancellationPoint();
      if (!model_.operations[i].compute) return Unsupported("no K210 runtime executes %s", model_.Describe(i));
      const Operation& operation = model_.operations[i];
      operation.Run(board_);
      if (!observer) continue;
      const bool is_named = operation.kpu_layer && step != steps.end();
      observer(is_named ? (step++)->name : "", operation.name, board_.Read(operation.outputs[0]));
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor output = board_.Read(model_.outputs[i]);
      std::ranges::copy(output.bytes(), outputs[i].begin());
    }
    return OkStatus();
  }

 private:
  const Kmodel& model_;
  const NetInfo& info_;
  Board board_;
};

struct LoadedKmodel final : Program::Backend {
  const NetInfo& info() const override { return description; }
  StatusOr<std::unique_ptr<Session::Backend>> CreateSession() const override {
    return std::make_unique<Simulation>(model, description);
  }

  Bytes file;
  Kmodel model;
  NetInfo description;
};

StatusOr<std::unique_ptr<Program::Backend>> Load(ByteView file, const LoadOptions& options) {
  const std::vector<const KpuPath*> paths = UsableKpuPaths();
  const auto chosen = std::ranges::find(paths, options.instruction_set, &KpuPath::name);
  auto loaded = std::make_unique<LoadedKmodel>();
  AppendBytes(loaded->file, file);
  KILN_ASSIGN_OR_RETURN(loaded->model, DecodeKmodel(loaded->file, chosen != paths.end() ? **chosen : *paths.front()));
  KILN_ASSIGN_OR_RETURN(loaded->description, Inspect(loaded->model));
  return loaded;
}

KILN_REGISTER(ProgramLoader{IsKmodel, Load});

}  // namespace
}  // namespace kiln::k210
