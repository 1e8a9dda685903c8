#include "driver/dataflow.h"

#include <map>

namespace kiln {
namespace {

// An interval map from the bytes of one memory to the block that last wrote them.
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
    const NetInfo info = WithoutPassedState(plan.info);
    for (size_t i = 0; i < plan.inputs.size(); ++i) {
      Dataflow::Sources source;
      // A format may take all the inputs in one buffer.
      for (size_t rest = i; rest < info.inputs.size() && (rest == i || i + 1 == plan.inputs.size()); ++rest)
        source.inputs.insert(rest);
      Write(plan.inputs[i], -1, "input", source);
    }
    const int64_t end = std::ssize(plan.steps);
    for (const Carried& state : plan.state) {
      if (IsInMemory(state.home)) states_.push_back({state.home, -1, end, "state"});
    }
    Follow(plan, 0, end);
    for (const Buffer& output : plan.outputs) flow_.outputs.push_back(Read({&output, 1}, end));
    flow_.outputs.resize(info.outputs.size());
    for (const Carried& state : plan.state) Read({&state.next, 1}, std::max<int64_t>(end - 1, 0));
    for (Dataflow::Block& block : flow_.blocks) {
      if (block.last_step == end) block.kind = "output";
    }
    flow_.blocks.insert(flow_.blocks.end(), states_.begin(), states_.end());
    return std::move(flow_);
  }

 private:
  // A body is followed once. What its Control copies in comes from that step, and what it copies out from the body.
  void Follow(const Plan& plan, int64_t begin, int64_t end) {
    for (int64_t now = begin; now < end; ++now) {
      const Step& step = plan.steps[now];
      const Dataflow::Sources itself{.steps = {static_cast<size_t>(now)}};
      flow_.steps.push_back(Read(step.inputs, now));
      Write(step.scratch, now, "scratch", {});
      if (!step.control) {
        for (const Buffer& output : step.outputs) Write(output, now, "temporary", itself);
        continue;
      }
      const Control& control = *step.control;
      for (const Control::Copy& copy : control.enter) Write(copy.to, now, "temporary", itself);
      Follow(plan, now + 1, now + 1 + control.steps);
      now += control.steps;
      for (const Carried& one : control.carried) Write(one.home, now, "temporary", Read({&one.next, 1}, now));
      for (const auto* copies : {&control.rows, &control.leave}) {
        for (const Control::Copy& copy : *copies) Write(copy.to, now, "temporary", Read({&copy.from, 1}, now));
      }
    }
  }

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
  std::vector<Dataflow::Block> states_;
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
      if (NeedsDevice(producer)) sources.steps.insert(indices[producer.id()]);
      if (producer.is<Input>() && indices[producer.id()] < graph.inputs().size())
        sources.inputs.insert(indices[producer.id()]);
    }
  }
  flow.outputs.resize(graph.outputs().size());  // Without the state.
  return flow;
}

}  // namespace kiln
