#include "targets/cpu/source/footprint.h"

#include <map>
#include <set>

#include "kernels/definitions/fixed_point_conv.h"
#include "kiln/base/text.h"
#include "runtime/cpu/command.h"
#include "targets/cpu/options.h"
#include "targets/cpu/source/interface.h"

namespace kiln::cpu {
namespace {

using kernels::Kernel;

// A kernel's code and stack, in bytes. `./dev firmware` checks that each figure is above what GCC 12 gives on any core,
// at -O2 or -Os.
struct KernelSize {
  std::string_view name;
  int64_t shared_code, code_for_each, stack;
};
constexpr KernelSize kKernelSizes[] = {
    {"fixed_point_conv", 2400, 350, 420},
    {"fixed_point_depthwise_conv", 2000, 420, 450},
    {"fixed_point_binary", 300, 600, 250},
    {"fixed_point_pool", 500, 600, 250},
    {"fixed_point_reduce", 300, 700, 250},
    {"fixed_point_softmax", 1300, 100, 250},
    {"fixed_point_convert", 300, 200, 150},
    {"fixed_point_lstm", 4500, 150, 450},
    {"fixed_point_svdf", 1600, 900, 350},
    {"quantize_by_search", 300, 50, 100},
    {"look_up_along_axis", 0, 150, 100},
    {"look_up", 50, 50, 100},
    {"flip_sign", 150, 50, 100},
    {"copy", 3500, 400, 450},
    {"gather", 1500, 300, 300},
    {"select", 1500, 300, 350},
    {"compare", 3000, 300, 350},
    {"cast", 3000, 300, 350},
    {"top_indices", 3000, 300, 350},
    {"integer_binary", 9000, 300, 400},  // 64-bit division brings 4.6 KB of libgcc on RV32.
    {"binary", 7000, 300, 1400},
    {"unary", 4000, 2500, 1400},  // Each may bring a function of libm.
    {"reduce", 15000, 300, 2400},
    {"recurrent", 26000, 300, 2400},
    {"quantized_recurrent", 26000, 300, 2400},
    {"unpacked_conv", 18000, 300, 2000},
    {"float64_binary", 14000, 600, 600},
    {"float64_unary", 14000, 4000, 1400},
    {"float64_reduce", 14000, 300, 600},
};
constexpr KernelSize kConvSize = {"", 24000, 300, 2200}, kOtherSize = {"", 9000, 300, 2400};
// kFloatLibraryCode is for the soft-float routines that float kernels link.
constexpr int64_t kFloatLibraryCode = 8000, kEntryCode = 700, kEntryStack = 100;
constexpr int64_t kGatheringCode = 700, kBandsCode = 2000, kBandLayerCode = 400, kBandsStack = 1100;

KernelSize NeedsOf(const Kernel& kernel) {
  const auto* listed = std::ranges::find(kKernelSizes, kernel.name(), &KernelSize::name);
  KernelSize size = listed != std::end(kKernelSizes) ? *listed : kernel.conv() != nullptr ? kConvSize : kOtherSize;
  if (const auto* conv = kernel.as<kernels::FixedPointConv>(); conv != nullptr && !conv->ReadsInPlace())
    size.code_for_each += kGatheringCode;
  return size;
}

std::vector<Kernel> KernelsIn(const Step& step) {
  const auto* command = dynamic_cast<const KernelCommand*>(step.command.get());
  if (command == nullptr) return {};
  std::vector<Kernel> all = command->kernels;
  for (const BandedKernels& band : command->bands) all.insert(all.end(), band.kernels.begin(), band.kernels.end());
  return all;
}

bool IsIntegerOnly(const Step& step) { return std::ranges::all_of(KernelsIn(step), &Kernel::IsIntegerOnly); }

bool GivesQuantizedResults(const StepInfo& step) {
  return std::ranges::any_of(step.output_types, [](const TensorType& type) { return type.quantization.has_value(); });
}

Footprint FootprintOf(const Plan& plan, const TargetSettings& settings, std::string_view cpu) {
  Footprint needs{.cpu = std::string(cpu),
                  .weights = plan.constant_bytes(),
                  .code = kEntryCode + (cpu::IsIntegerOnly(plan) ? 0 : kFloatLibraryCode),
                  .arena = Interface(plan, settings).arena_bytes};
  std::set<std::string_view> seen;
  for (const Step& step : plan.steps) {
    const auto* command = dynamic_cast<const KernelCommand*>(step.command.get());
    const int64_t bands = command != nullptr ? std::ssize(command->bands) : 0;
    needs.code += (bands > 0 ? kBandsCode : 0) + kBandLayerCode * (step.control ? 1 : bands);
    for (const Kernel& kernel : KernelsIn(step)) {
      const KernelSize size = NeedsOf(kernel);
      needs.code += size.code_for_each + (seen.insert(kernel.name()).second ? size.shared_code : 0);
      needs.stack = std::max(needs.stack, size.stack + (bands > 0 ? kBandsStack : 0));
    }
  }
  for (const StateInfo& state : plan.info.state) needs.code += 100 + std::ssize(state.initial);
  needs.stack += kEntryStack;
  return needs;
}

Status CheckFlash(const Plan& plan, const Footprint& needs, int64_t limit) {
  constexpr size_t kMostNamed = 3;
  if (needs.flash() <= limit) return OkStatus();
  std::multimap<int64_t, std::string, std::greater<>> layers;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    int64_t bytes = 0;
    for (const Buffer& input : plan.steps[i].inputs) bytes += input.space == Buffer::kConstants ? input.bytes : 0;
    if (bytes > 0) layers.emplace(bytes, Formatted("%s (%d bytes)", Quoted(plan.info.steps[i].name), bytes));
  }
  std::vector<std::string> largest;
  for (auto layer = layers.begin(); layer != layers.end() && largest.size() < kMostNamed; ++layer)
    largest.push_back(layer->second);
  return TooLarge(
      "the network needs %d bytes of flash, over the --flash-limit of %d: %d of weights and an estimated %d of code. "
      "%s%s",
      needs.flash(), limit, needs.weights, needs.code,
      largest.empty() ? "" : Formatted("The largest weights are those of %s. ", Join(largest, ", ")),
      plan.info.bits == 32 ? "Quantise it with --calibration, or raise the limit"
                           : "Raise the limit, or use fewer channels there");
}

}  // namespace

bool IsIntegerOnly(const Plan& plan) {
  return std::ranges::all_of(plan.steps, [](const Step& step) { return IsIntegerOnly(step); });
}

Status DescribeNeeds(Plan& plan, const TargetSettings& settings) {
  const CpuOptions options = CpuOptions::Of(settings);
  if (options.uses_integers() && IsIntegerOnly(plan)) {
    plan.info.tags.push_back({"integer-only", "no step uses floating-point arithmetic"});
  } else if (options.uses_integers() && std::ranges::any_of(plan.info.steps, GivesQuantizedResults)) {
    for (size_t i = 0; i < plan.steps.size(); ++i) {
      if (!IsIntegerOnly(plan.steps[i])) plan.info.steps[i].notes.emplace_back("uses floating-point arithmetic");
    }
  }
  if (!options.cpu) {
    if (!options.flash_limit && !options.stack_limit) return OkStatus();
    return BadUsage("--%s-limit needs --cpu, since the estimate depends on the core",
                    options.flash_limit ? "flash" : "stack");
  }
  if (!options.cpu->may_have_fpu && plan.info.bits == 32 && !IsIntegerOnly(plan))
    plan.info.tags.push_back({"soft-float", "this core has no FPU, so --calibration makes it many times as fast"});
  const Footprint& needs = plan.info.footprint.emplace(FootprintOf(plan, settings, options.cpu->name));
  if (options.flash_limit) KILN_RETURN_IF_ERROR(CheckFlash(plan, needs, *options.flash_limit));
  if (needs.stack <= options.stack_limit.value_or(INT64_MAX)) return OkStatus();
  const bool has_bands = std::ranges::count(plan.info.steps, "bands", &StepInfo::kernel) > 0;
  return TooLarge("a run may need %d bytes of stack, over the --stack-limit of %d; raise the limit%s%s", needs.stack,
                  options.stack_limit.value_or(0), IsIntegerOnly(plan) ? "" : ", or quantise the float layers",
                  has_bands ? ", or drop --optimize memory and --memory-limit, whose bands need more stack" : "");
}

}  // namespace kiln::cpu
