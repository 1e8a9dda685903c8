// Loads a .kiln file, and finds or makes its plan for a size.
#include <algorithm>
#include <list>
#include <map>

#include "kiln/base/text.h"
#include "runtime/kiln_contents.h"
#include "runtime/loaded_plan.h"

namespace kiln {
namespace {

using SharedPlan = std::shared_ptr<const LoadedPlan>;

// The plans of one file. Those that it compiles on demand share their weights, and form an LRU cache.
class PlanCache {
 public:
  PlanCache(const LoadOptions& options, Specializer::Planner planner)
      : devices_(std::make_shared<OpenDevices>(options)), planner_(std::move(planner)) {}

  StatusOr<SharedPlan> Add(Plan plan, const MappedFile& constants) {
    KILN_ASSIGN_OR_RETURN(const SharedPlan loaded, Load(std::move(plan), constants));
    return entries_.emplace_back(loaded).loaded;
  }

  StatusOr<SharedPlan> For(std::span<const Dimension> dimensions) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return std::ranges::equal(entry.loaded->plan.info.dimensions, dimensions, {}, &Dimension::size, &Dimension::size);
    });
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
      return found->loaded;
    }
    if (!planner_)
      return BadUsage("the file has no plan for %s, since its model cannot take that size", DescribeSizes(dimensions));
    KILN_ASSIGN_OR_RETURN(Entry entry, Make(dimensions));
    entries_.push_front(std::move(entry));
    DropLeastRecent();
    return entries_.front().loaded;
  }

 private:
  // Large constants, by their origin or else their fingerprint.
  using Weights = std::map<uint64_t, Tensor>;
  struct Entry {
    SharedPlan loaded;
    Weights weights;
    int64_t own_bytes = 0;  // What it added to the plans before it.
  };

  StatusOr<SharedPlan> Load(Plan plan, const MappedFile& constants) {
    auto loaded = std::make_shared<LoadedPlan>(LoadedPlan{devices_, std::move(plan), constants.bytes, constants.owner});
    KILN_RETURN_IF_ERROR(devices_->Prepare(*loaded));
    return loaded;
  }

  StatusOr<Entry> Make(std::span<const Dimension> dimensions) {
    constexpr int64_t kLeastShared = 1024, kBytesOfStep = 2048;
    KILN_ASSIGN_OR_RETURN(Plan plan, planner_(dimensions));
    Entry entry{.own_bytes = kBytesOfStep * std::ssize(plan.steps)};
    for (auto& [offset, tensor] : plan.tensors) {
      const std::optional<uint64_t> origin = tensor.origin();
      if (!origin && tensor.type().byte_size() < kLeastShared) continue;
      const uint64_t key = origin ? *origin : Fingerprint(tensor.bytes());
      const auto holder =
          std::ranges::find_if(entries_, [&](const Entry& other) { return other.weights.contains(key); });
      tensor = entry.weights[key] = holder != entries_.end() ? holder->weights.at(key) : tensor.Made();
      if (holder == entries_.end() && !entries_.empty()) entry.own_bytes += tensor.type().byte_size();
    }
    for (Step& step : plan.steps) {
      if (step.command != nullptr) step.arguments = std::exchange(step.command, nullptr)->Encode();
    }
    KILN_ASSIGN_OR_RETURN(entry.loaded, Load(std::move(plan), {}));
    return entry;
  }

  void DropLeastRecent() {
    constexpr int64_t kCacheBytes = int64_t{128} << 20;
    auto end = std::next(entries_.begin());
    for (int64_t bytes = 0; end != entries_.end() && (bytes += end->own_bytes) <= kCacheBytes;) ++end;
    entries_.erase(end, entries_.end());
  }

  std::shared_ptr<OpenDevices> devices_;
  Specializer::Planner planner_;
  std::mutex mutex_;
  std::list<Entry> entries_;  // The most recently used first.
};

class KilnProgram final : public Program::Backend {
 public:
  KilnProgram(std::shared_ptr<PlanCache> plans, SharedPlan loaded)
      : plans_(std::move(plans)), loaded_(std::move(loaded)) {}
  // It has no plan until a session needs one.
  KilnProgram(std::shared_ptr<PlanCache> plans, NetInfo info) : plans_(std::move(plans)), stored_(std::move(info)) {}

  const NetInfo& info() const override { return loaded_ != nullptr ? loaded_->plan.info : stored_; }

  StatusOr<std::unique_ptr<Session::Backend>> CreateSession() const override {
    if (loaded_ != nullptr) return StartSession(loaded_);
    KILN_ASSIGN_OR_RETURN(const SharedPlan loaded, plans_->For(stored_.dimensions));
    // The caller's buffers are checked against the stored description, so the new plan's must be the same.
    const NetInfo& made = loaded->plan.info;
    const auto agree = [](const auto& a, const auto& b) {
      return std::ranges::equal(a, b, [](const auto& one, const auto& other) { return one.type == other.type; });
    };
    if (!agree(made.inputs, stored_.inputs) || !agree(made.outputs, stored_.outputs) ||
        !agree(made.state, stored_.state))
      return Invalid("the file's model does not fit its description; compile the model again");
    return StartSession(loaded);
  }

  StatusOr<Program> Specialize(std::span<const Dimension> dimensions) const override {
    KILN_ASSIGN_OR_RETURN(const SharedPlan loaded, plans_->For(dimensions));
    return Program(std::make_shared<KilnProgram>(plans_, loaded));
  }

 private:
  std::shared_ptr<PlanCache> plans_;
  SharedPlan loaded_;
  NetInfo stored_;
};

// Uses the bytes in place if an owner keeps them alive and they are aligned to a cache line, and otherwise copies them.
MappedFile RetainOrCopy(ByteView bytes, const std::shared_ptr<const void>& owner) {
  if (owner != nullptr && reinterpret_cast<uintptr_t>(bytes.data()) % kAlignment == 0) return {bytes, owner};
  const auto copy = std::make_shared<Bytes>();
  AppendBytes(*copy, bytes);
  return {*copy, copy};
}

StatusOr<std::unique_ptr<Program::Backend>> LoadForAnySize(KilnContents contents, const LoadOptions& options) {
  const auto& specializers = Registry<Specializer>();
  if (specializers.empty()) {
    return Unsupported(
        "this file is for any size, which needs the full library; for the runtime alone, list the sizes "
        "in --dim");
  }
  KILN_ASSIGN_OR_RETURN(auto planner,
                        specializers.front().open(RetainOrCopy(contents.model, options.owner), contents.options));
  return std::make_unique<KilnProgram>(std::make_shared<PlanCache>(options, std::move(planner)),
                                       std::move(contents.info));
}

StatusOr<std::unique_ptr<Program::Backend>> Load(ByteView file, const LoadOptions& options) {
  KILN_ASSIGN_OR_RETURN(KilnContents contents, ReadKilnContents(file));
  if (contents.plans.empty()) return LoadForAnySize(std::move(contents), options);
  const bool is_in_file = contents.plans[0].constants.empty();
  const MappedFile constants = RetainOrCopy(contents.constants, is_in_file ? options.owner : nullptr);
  const auto plans = std::make_shared<PlanCache>(options, nullptr);
  SharedPlan first;
  for (Plan& plan : contents.plans) {
    plan.constants = Bytes();
    KILN_ASSIGN_OR_RETURN(const SharedPlan loaded, plans->Add(std::move(plan), constants));
    if (first == nullptr) first = loaded;
  }
  return std::make_unique<KilnProgram>(plans, first);
}

KILN_REGISTER(ProgramLoader{IsKilnFile, Load});

}  // namespace
}  // namespace kiln
