#include "driver/dataflow.h"

#include <map>

namespace kiln {
namespace {

// Which block each byte of one memory belongs to at present.
class Owners {
 public:
  void Write(const Buffer& buffer, size_t block) {
    const int64_t end = buffer.offset + buffer.bytes;
    const std::optional<size_t> after = std::prev(runs_.upper_bound(end))->second;
    runs_.erase(runs_.lower_bound(buffer.offset), runs_.upper_bound(end));
    runs_[buffer.offset] = block;
    runs_[end] = after;
  }

  std::vector<size_t> Read(const Buffer& buffer) const {
    std::vector<size_t> blocks;
    for (auto run = std::prev(runs_.upper_bound(buffer.offset));
         run != runs_.end() && run->first < buffer.offset + buffer.bytes; ++run) {
      if (const std::optional<size_t> block = run->second) blocks.push_back(*block);
    }
    return blocks;
  }

 private:
  std::map<int64_t, std::optional<size_t>> runs_ = {{-1, std::nullopt}};  // By their first byte.
};

class Replay {
 public:
  Dataflow Run(const Plan& plan) {
    for (size_t i = 0; i < plan.inputs.size(); ++i) {
      Dataflow::Sources source{.inputs = {i}};
      // A format may take all the inputs in one buffer.
      for (size_t rest = i; i + 1 == plan.inputs.size() && rest < plan.info.inputs.size(); ++rest)
        source.inputs.insert(rest);
      Write(plan.inputs[i], -1, "input", source);
    }
    for (size_t i = 0; i < plan.steps.size(); ++i) {
      const Step& step = plan.steps[i];
      const auto now = static_cast<int64_t>(i);
      flow_.steps.push_back(Read(step.inputs, now));
      Write(step.scratch, now, "scratch", {});
      for (const Buffer& output : step.outputs) Write(output, now, "temporary", {.steps = {i}});
    }
    const int64_t end = std::ssize(plan.steps);
    for (const Buffer& output : plan.outputs) flow_.outputs.push_back(Read({&output, 1}, end));
    for (Dataflow::Block& block : flow_.blocks) {
      if (block.last_step == end) block.kind = "output";
    }
    return std::move(flow_);
  }

 private:
  static bool IsInMemory(const Buffer& buffer) { return buffer.space != Buffer::kConstants && buffer.bytes > 0; }

  void Write(const Buffer& buffer, int64_t step, std::string_view kind, Dataflow::Sources writer) {
    if (!IsInMemory(buffer)) return;
    spaces_[buffer.space].Write(buffer, flow_.blocks.size());
    flow_.blocks.push_back({buffer, step, step, kind});
    writers_.push_back(std::move(writer));
  }

  Dataflow::Sources Read(std::span<const Buffer> buffers, int64_t step) {
    Dataflow::Sources sources;
    for (const Buffer& buffer : buffers) {
      if (!IsInMemory(buffer)) continue;
      for (const size_t block : spaces_[buffer.space].Read(buffer)) {
        if (flow_.blocks[block].kind == "scratch") continue;
        flow_.blocks[block].last_step = step;
        sources.inputs.insert(writers_[block].inputs.begin(), writers_[block].inputs.end());
        sources.steps.insert(writers_[block].steps.begin(), writers_[block].steps.end());
      }
    }
    return sources;
  }

  Dataflow flow_;
  std::vector<Dataflow::Sources> writers_;  // Parallel to the blocks.
  std::map<int64_t, Owners> spaces_;
};

}  // namespace

Dataflow TraceDataflow(const Plan& plan) { return Replay().Run(plan); }

Dataflow TraceDataflow(const Graph& graph) {
  Dataflow flow;
  std::vector<size_t> indices(graph.id_limit());  // Among the inputs, or among the steps.
  size_t inputs = 0;
  for (const Node* node : graph.order()) {
    if (node->is<Input>()) indices[node->id()] = inputs++;
    if (node->inputs().empty() && !NeedsDevice(*node)) continue;
    indices[node->id()] = flow.steps.size();
    Dataflow::Sources& sources = (node->is<Output>() ? flow.outputs : flow.steps).emplace_back();
    for (const Value* input : node->inputs()) {
      const Node& producer = input->producer();
      if (!producer.is<Constant>())
        (producer.is<Input>() ? sources.inputs : sources.steps).insert(indices[producer.id()]);
    }
  }
  return flow;
}

}  // namespace kiln
