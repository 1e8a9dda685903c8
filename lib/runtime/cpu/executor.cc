// Runs the CPU's steps, on the session's threads where they are long enough. No result depends on how a step is cut.
#include "kiln/runtime/executor.h"

#include <algorithm>
#include <atomic>
#include <map>

#include "kernels/bound_kernel.h"
#include "kiln/base/text.h"
#include "runtime/cpu/checks.h"
#include "runtime/cpu/winograd_weights.h"

namespace kiln::cpu {
namespace {

using kernels::BoundKernel;
using kernels::InstructionSet;
using kernels::Kernel;
using kernels::Part;

// Calls body(part, scratch) on as many threads as work of about this many cycles is worth. False if any call is.
template <class Body>
bool RunInParallel(const StepBuffers& buffers, double cycles, const Body& body) {
  // Handing over a part, and the cache lines that it reads, takes about half a microsecond.
  constexpr double kLeastCycles = 2000;
  const int count =
      buffers.pool == nullptr ? 1 : static_cast<int>(std::min<double>(buffers.pool->size(), cycles / kLeastCycles));
  if (count <= 1) return body(Part{0, 1}, buffers.scratch);
  std::atomic<bool> ok = true;
  // The caller's own part is the last, so that it is the one that keeps the step's own scratch memory.
  auto task = [&](int index) {
    const internal::DefaultFloatEnvironment environment;  // The thread may be the host's.
    if (!body(Part{index, count}, index == count - 1 ? buffers.scratch : buffers.more_scratch[index])) ok = false;
  };
  buffers.pool->Run(count, [](void* context, int index) { (*static_cast<decltype(task)*>(context))(index); }, &task);
  return ok;
}

struct BoundCall {
  BoundKernel bound;
  size_t first_input;
  double cycles;
  std::shared_ptr<const Bytes> filters;
};

struct PlainStep {
  std::vector<BoundCall> calls;

  Status operator()(const StepBuffers& buffers) const {
    for (const BoundCall& call : calls) {
      const bool ok =
          RunInParallel(buffers, call.bound.is_divisible() ? call.cycles : 0, [&](Part part, uint8_t* scratch) {
            return call.bound.Run({buffers.inputs.data() + call.first_input, buffers.outputs.data(), scratch}, part);
          });
      if (!ok) return Invalid("%s", call.bound.kernel().failure());
    }
    return OkStatus();
  }
};

// Each thread takes a share of the last layer's rows, and computes their receptive field in the other layers for
// itself. So halo rows are computed more than once.
struct BandedStep {
  std::vector<kernels::BandLayer> layers;
  std::vector<std::vector<BoundCall>> calls;
  double cycles = 0;
  int granule = 1;

  Status operator()(const StepBuffers& buffers) const {
    std::atomic<const char*> failure = "a band's buffer is too small; compile the model again";
    const bool ok = RunInParallel(buffers, cycles, [&](Part part, uint8_t* scratch) {
      const auto run = [&](int layer, const kernels::Band& band) {
        for (const BoundCall& call : calls[layer]) {
          const kernels::Addresses at = {band.inputs + call.first_input, &band.output, scratch};
          if (layers[layer].windowed >= 0 ? call.bound.RunBand(at, band.y) : call.bound.Run(at)) continue;
          failure = call.bound.kernel().failure();
          return false;
        }
        return true;
      };
      return RunInBands(layers.data(), Narrow(std::ssize(layers)), buffers.inputs.data(), buffers.outputs[0], scratch,
                        part.Of(layers.back().y.output, granule), run);
    });
    return ok ? OkStatus() : Invalid("%s", failure.load());
  }
};

class CpuDevice final : public OpenDevice {
 public:
  explicit CpuDevice(std::vector<InstructionSet> sets) : sets_(std::move(sets)) {}

  StatusOr<StepFunction> Prepare(const Step& step, std::span<const ByteView> constants) override {
    KILN_ASSIGN_OR_RETURN(KernelCommand command, KernelCommand::Decode(step.arguments));
    FiltersOf filters;
    if (!FitsItsBuffers(command, step) || !TransformAll(command, step, constants, filters))
      return Invalid("the arguments of kernel %s do not fit its buffers; compile the model again", command.name());
    if (command.bands.empty()) return PlainStep{Bind(command.kernels, step.inputs.size(), filters)};

    BandedStep banded;
    for (const auto& [rows, list] : command.bands) {
      banded.layers.push_back(rows);
      for (const BoundCall& call : banded.calls.emplace_back(Bind(list, rows.operand_count, filters)))
        banded.cycles += call.cycles * (rows.windowed >= 0 ? 1 : rows.y.output);
    }
    banded.granule = GranuleOf(banded.layers);
    return banded;
  }

 private:
  using FiltersOf = std::map<const Kernel*, std::shared_ptr<const Bytes>>;

  // Steps that share filters, as those of an unrolled loop or of several sizes do, share the transformed ones too.
  bool TransformAll(KernelCommand& command, const Step& step, std::span<const ByteView> constants, FiltersOf& filters) {
    bool are_constant = true;
    ForEachWithPlainFilters(command, step, [&](const Kernel& kernel, int input) {
      are_constant = are_constant && input >= 0 && step.inputs[input].space == Buffer::kConstants;
      if (!are_constant) return;
      const uint8_t* const plain = constants[input].data();
      std::erase_if(transformed_, [](const auto& entry) { return entry.second.expired(); });
      std::weak_ptr<const Bytes>& known = transformed_[KeyOf(*kernel.conv(), reinterpret_cast<intptr_t>(plain))];
      std::shared_ptr<const Bytes>& transformed = filters[&kernel] = known.lock();
      if (transformed == nullptr)
        known = transformed = std::make_shared<Bytes>(TransformFilters(*kernel.conv(), plain));
    });
    return are_constant;
  }

  std::vector<BoundCall> Bind(std::span<const Kernel> list, size_t inputs, const FiltersOf& filters) const {
    std::vector<BoundCall> calls;
    size_t first = inputs - InputCount(list);
    for (const Kernel& kernel : list) {
      BoundCall& call = calls.emplace_back(BoundKernel(kernel, sets_), first, kernel.Cycles());
      if (const auto found = filters.find(&kernel); found != filters.end()) {
        call.filters = found->second;
        call.bound.PinInput(kFiltersInput, call.filters->data());
      }
      first += call.bound.input_count();
    }
    return calls;
  }

  std::vector<InstructionSet> sets_;
  std::map<FilterKey, std::weak_ptr<const Bytes>> transformed_;
};

StatusOr<std::unique_ptr<OpenDevice>> OpenCpu(const LoadOptions& options) {
  const std::vector<InstructionSet> sets = kernels::UsableInstructionSets();
  std::vector<std::string> names;
  for (auto set = sets.begin(); set != sets.end(); ++set) {
    if (options.instruction_set.empty() || options.instruction_set == set->name)
      return std::make_unique<CpuDevice>(std::vector(set, sets.end()));
    names.emplace_back(set->name);
  }
  return BadUsage("instruction set %s is not available; this processor runs %s", Quoted(options.instruction_set),
                  Join(names, ", "));
}

KILN_REGISTER(Executor{.device = kDeviceName, .target = kTargetName, .open = OpenCpu});

}  // namespace
}  // namespace kiln::cpu
