// Every plan is static. A size that varies is compiled again, which is quick since the weights are deferred.
#include "driver/sizes.h"

#include <algorithm>

#include "driver/calibration.h"
#include "kiln/base/text.h"
#include "runtime/kiln_contents.h"

namespace kiln {
namespace {

std::vector<Dimension> DimensionsThatVary(const CompileOptions& options) {
  std::vector<Dimension> dimensions;
  for (const auto& [name, sizes] : options.dimensions) {
    if (sizes.size() != 1) dimensions.push_back({name, sizes.empty() ? 1 : sizes.back(), sizes});
  }
  return dimensions;
}

StatusOr<Plan> PlanFor(SourceModel model, CompileOptions options, std::vector<Dimension> dimensions,
                       const CompileHooks& hooks) {
  for (Dimension& dimension : dimensions) {
    options.dimensions[dimension.name] = {dimension.size};
    dimension.axes.clear();
  }
  std::vector<std::tuple<std::string, std::string, size_t>> places;
  model.on_dimension = [&](const auto&... place) { places.emplace_back(place...); };
  KILN_ASSIGN_OR_RETURN(const Destination destination, ChooseDestination(options, false));
  if (!destination.format->takes_tensors) {
    return BadUsage("only a .kiln file for the CPU can have several sizes; give --dim one size for each file");
  }
  Format unwritten = *destination.format;
  unwritten.write = [](Plan&, const TargetSettings&) { return Bytes(); };
  KILN_ASSIGN_OR_RETURN(const Artifact artifact,
                        CompileOneSize(model, {destination.target, &unwritten}, options, hooks));

  Plan plan = *artifact.plan;
  const std::vector<TensorInfo>& inputs = plan.info.inputs;
  for (const auto& [name, input_name, axis] : places) {
    const auto dimension = std::ranges::find(dimensions, name, &Dimension::name);
    const size_t input = std::ranges::find(inputs, input_name, &TensorInfo::name) - inputs.begin();
    if (dimension == dimensions.end() || input == inputs.size() || options.pipeline.contains("frame")) continue;
    const Shape& shape = inputs[input].type.shape;
    if (axis < shape.size() && shape[axis] == dimension->size) dimension->axes.push_back({input, axis});
  }
  for (const Dimension& dimension : dimensions) {
    if (dimension.axes.empty())
      return BadUsage("no input that a run gives has dimension %s, so give --dim one size for it",
                      Quoted(dimension.name));
  }
  plan.info.dimensions = std::move(dimensions);
  return plan;
}

StatusOr<Plan> PlanOrBlameSize(const SourceModel& model, const CompileOptions& options,
                               std::span<const Dimension> dimensions, const CompileHooks& hooks) {
  StatusOr<Plan> plan = PlanFor(model, options, {dimensions.begin(), dimensions.end()}, hooks);
  return WithContext(std::move(plan), "with " + DescribeSizes(dimensions));
}

// The largest come first. Dimensions may depend on each other, as a mask's length does on a cache's, so a combination
// that the model cannot take is left out. Each size must be in one that it can.
StatusOr<std::vector<Plan>> PlanEverySize(const SourceModel& model, const CompileOptions& options,
                                          const std::vector<Dimension>& dimensions, const CompileHooks& hooks) {
  constexpr int64_t kMostPlans = 1024;
  Shape counts;
  for (const Dimension& dimension : dimensions) {
    counts.push_back(std::ssize(dimension.sizes));
    if (ElementCount(counts) > kMostPlans)
      return BadUsage("--dim lists over %d combinations of sizes; list fewer, or give `any`", kMostPlans);
  }
  const CompileHooks quiet{.on_pass = hooks.on_pass};
  std::vector<std::vector<Dimension>> choices;
  ForEachIndex(counts, [&](const Shape& index) {
    for (size_t i = 0; Dimension & dimension : choices.emplace_back(dimensions))
      dimension.size = dimension.sizes.rbegin()[index[i++]];
  });
  std::vector<Plan> plans;
  std::vector<std::pair<std::vector<Dimension>, Status>> refused;
  for (const std::vector<Dimension>& choice : choices) {
    StatusOr<Plan> plan = PlanOrBlameSize(model, options, choice, plans.empty() && refused.empty() ? hooks : quiet);
    if (absl::IsResourceExhausted(plan.status())) return plan.status();  // The model takes it, but a limit does not.
    if (plan.ok()) {
      plans.push_back(*std::move(plan));
    } else {
      refused.emplace_back(choice, plan.status());
    }
  }
  for (const auto& [choice, why] : refused) {
    for (size_t i = 0; i < choice.size(); ++i) {
      if (std::ranges::count(plans, choice[i].size, [&](const Plan& plan) { return plan.info.dimensions[i].size; }) ==
          0)
        return why;
    }
  }
  if (!refused.empty()) {
    Note(hooks, Formatted("the model cannot take %d of the combinations, such as %s, so they are left out",
                          refused.size(), DescribeSizes(refused[0].first)));
  }
  return plans;
}

// These sizes, and then each open length in turn as the sum of the others, as a decoder's mask is of its cache and its
// new tokens.
std::vector<std::vector<Dimension>> WithSums(const std::vector<Dimension>& dimensions, const CompileOptions& options,
                                             const std::map<std::string, size_t>& axes) {
  const auto is_length = [&](const std::string& name) { return axes.contains(name) && axes.at(name) > 0; };
  int64_t total = 0;
  for (const auto& [name, sizes] : options.dimensions) {
    const auto varies = std::ranges::find(dimensions, name, &Dimension::name);
    if (is_length(name)) total += std::min(varies != dimensions.end() ? varies->size : sizes[0], kMaxTensorBytes);
  }
  std::vector<std::vector<Dimension>> trials = {dimensions};
  for (size_t i = 0; i < dimensions.size(); ++i) {
    const int64_t others = total - dimensions[i].size;
    if (dimensions[i].sizes.empty() && is_length(dimensions[i].name) && others > 0 && others != dimensions[i].size)
      trials.emplace_back(dimensions)[i].size = others;
  }
  return trials;
}

// A model for any size is compiled once at a trial size, to find unsupported operators and get a NetInfo. The batch
// stays at 1 if it can, and other dimensions try multiples of the usual strides and patch sizes.
StatusOr<Plan> PlanSomeSize(const SourceModel& model, const CompileOptions& options, std::vector<Dimension> dimensions,
                            const CompileHooks& hooks) {
  std::map<std::string, size_t> axes;
  ImportOptions probe{.input_shapes = options.input_shapes};
  probe.on_dimension = [&](const std::string& name, const std::string&, size_t axis) {
    axes[name] = std::max(axes[name], axis);
  };
  for (const auto& [name, sizes] : options.dimensions) probe.dimensions[name] = sizes.empty() ? 1 : sizes.back();
  model.import(probe).IgnoreError();

  Status first_error;
  for (const bool batch_is_one : {true, false}) {
    for (const int64_t size : {64, 224, 256, 16, 640, 1, 3, 16000}) {
      for (Dimension& dimension : dimensions) {
        if (dimension.sizes.empty()) dimension.size = batch_is_one && axes[dimension.name] == 0 ? 1 : size;
      }
      for (const std::vector<Dimension>& trial : WithSums(dimensions, options, axes)) {
        const StatusOr<Plan> plan = PlanOrBlameSize(model, options, trial, {});
        if (plan.ok()) return PlanOrBlameSize(model, options, trial, hooks);
        first_error.Update(plan.status());
      }
    }
  }
  return first_error;
}

StatusOr<Specializer::Planner> OpenForAnySize(const MappedFile& file, std::string_view text) {
  KILN_ASSIGN_OR_RETURN(CompileOptions options, ReadWrittenOptions(text));
  // The file is not trusted, so it may not make the compiler read or write others.
  if (HasCalibration(options, {}) || options.pipeline.contains("class-file") || !options.dump_directory.empty() ||
      !options.prototxt.empty())
    return Invalid("its options name other files; compile the model again");
  KILN_ASSIGN_OR_RETURN(const ModelImporter import, OpenModel(file));
  return [model = SourceModel{file, import}, options](std::span<const Dimension> dimensions) {
    return PlanOrBlameSize(model, options, dimensions, {});
  };
}

KILN_REGISTER(Specializer{OpenForAnySize});

}  // namespace

bool HasSizesThatVary(const CompileOptions& options) { return !DimensionsThatVary(options).empty(); }

StatusOr<Artifact> CompileAllSizes(const SourceModel& model, const Destination& destination,
                                   const CompileOptions& options, const CompileHooks& hooks) {
  if (HasCalibration(options, hooks) || options.stop_after != Stage::kGenerated) {
    return BadUsage("%s is for one size; give --dim one, and compile a file for each",
                    HasCalibration(options, hooks) ? "calibration" : "a stage file");
  }
  const std::vector<Dimension> dimensions = DimensionsThatVary(options);
  if (std::ranges::none_of(dimensions, [](const Dimension& dimension) { return dimension.sizes.empty(); })) {
    KILN_ASSIGN_OR_RETURN(const std::vector<Plan> plans, PlanEverySize(model, options, dimensions, hooks));
    return Artifact{.info = plans[0].info, .bytes = WriteKilnFile(plans), .plan = std::make_shared<Plan>(plans[0])};
  }

  SourceModel whole = model;
  bool has_data_files = false;
  whole.on_data_file = [&](const std::string&) { has_data_files = true; };
  KILN_ASSIGN_OR_RETURN(const Plan plan, PlanSomeSize(whole, options, dimensions, hooks));
  if (has_data_files)
    return Unsupported("a model for any size must hold its weights; save it as one file, or list the sizes in --dim");
  KILN_ASSIGN_OR_RETURN(CompileOptions stored, WithClassNames(options));
  stored.target = destination.target->name;
  for (const TensorInfo& input : plan.info.inputs) {  // At another size, the layout might be ambiguous.
    if (input.layout != Layout::kNone && !stored.layouts.contains("")) stored.layouts.emplace(input.name, input.layout);
  }
  return Artifact{.info = plan.info,
                  .bytes = WriteKilnFile(plan.info, WriteOptions(stored), model.file.bytes),
                  .plan = std::make_shared<Plan>(plan)};
}

}  // namespace kiln
