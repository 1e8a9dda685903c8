#include <algorithm>
#include <map>

#include "schedule/devices.h"

namespace kiln {
namespace {

class CopyInserter {
 public:
  CopyInserter(Graph& graph, const Machine& machine) : graph_(graph), machine_(machine) {}

  // State, and the inputs of a body, stay in main memory.
  Status Run(bool is_body) {
    KILN_RETURN_IF_ERROR(ChangeBodies(graph_, [&](Graph& body) { return CopyInserter(body, machine_).Run(true); }));
    for (const Node* input : graph_.inputs()) {
      if (!is_body) input->result()->memory = HomeOfInput(*input->result());
    }
    for (Node* node : graph_.Snapshot()) {
      if (NeedsDevice(*node)) {
        for (Value& result : node->results()) result.memory = machine_.device(node->device)->memory;
      }
      for (size_t i = 0; i < node->inputs().size(); ++i) {
        if (node->input(i)->constant() != nullptr) continue;
        KILN_ASSIGN_OR_RETURN(Value* placed, In(WantedBy({node, i}), node->input(i)));
        graph_.SetInput({node, i}, placed);
      }
    }
    return OkStatus();
  }

 private:
  std::string_view WantedBy(Use use) const {
    const RegisteredConverter* converter = machine_.converter(*use.node);
    const size_t index = use.node->op().info().inputs == OpInfo::kOneOrMore ? 0 : use.index;
    const bool stated = converter != nullptr && index < converter->input_memory.size();
    return stated ? converter->input_memory[index] : kMainMemory;
  }

  std::string_view HomeOfInput(const Value& input) const {
    for (const MemorySpace& memory : machine_.target().memories) {
      const auto wants_it_here = [&](Use use) { return WantedBy(use) == memory.name; };
      if (memory.takes_inputs && !input.uses().empty() && std::ranges::all_of(input.uses(), wants_it_here)) {
        return memory.name;
      }
    }
    return kMainMemory;
  }

  // Between two memories of devices, a tensor passes through main memory.
  StatusOr<Value*> In(std::string_view memory, Value* value) {
    if (value->memory == memory) return value;
    if (value->memory != kMainMemory) {
      KILN_ASSIGN_OR_RETURN(value, CopyTo(kMainMemory, value));
    }
    return memory == kMainMemory ? value : CopyTo(memory, value);
  }

  StatusOr<Value*> CopyTo(std::string_view memory, Value* value) {
    Value*& copy = copies_[{value, memory}];
    if (copy != nullptr) return copy;
    const std::string_view far_end = memory == kMainMemory ? value->memory : memory;
    const auto device = std::ranges::find_if(machine_.devices(), [&](const Device& candidate) {
      return candidate.memory == far_end && machine_.converter(candidate.name, Copy::kInfo.name) != nullptr;
    });
    if (device == machine_.devices().end()) return InternalError("no device copies to and from memory %s", far_end);
    KILN_ASSIGN_OR_RETURN(copy, graph_.Add(Copy{}, {value}, value->producer().name));
    copy->memory = memory;
    copy->producer().device = device->name;
    return copy;
  }

  Graph& graph_;
  const Machine& machine_;
  std::map<std::pair<const Value*, std::string_view>, Value*> copies_;
};

}  // namespace

Pass InsertCopies(const Machine& machine) {
  return {"insert-copies", [&machine](Graph& graph) { return CopyInserter(graph, machine).Run(false); }};
}

}  // namespace kiln
