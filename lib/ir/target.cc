#include "kiln/ir/target.h"

#include <algorithm>

#include "kiln/base/text.h"

namespace kiln {
namespace {

template <class T>
const T* FindNamed(const std::vector<T>& items, std::string_view name) {
  const auto found = std::ranges::find(items, name, &T::name);
  return found != items.end() ? &*found : nullptr;
}

}  // namespace

std::vector<const Target*> Targets() {
  std::vector<const Target*> targets;
  for (const Target& target : Registry<Target>()) targets.push_back(&target);
  std::ranges::sort(targets, {}, &Target::name);
  return targets;
}

StatusOr<const Target*> FindTarget(std::string_view name) {
  std::vector<std::string> names;
  for (const Target* target : Targets()) {
    if (target->name == name) return target;
    names.emplace_back(target->name);
  }
  return BadUsage("there is no target %s; the choices are %s", Quoted(name), Join(names, ", "));
}

std::map<std::string_view, std::vector<std::string>> LimitsOf(const Target& target, const Device& device) {
  std::map<std::string_view, std::vector<std::string>> ops;
  for (const RegisteredConverter& converter : Registry<RegisteredConverter>()) {
    if (converter.device.target != target.name || converter.device.name != device.name) continue;
    if (converter.op.find('.') != std::string_view::npos) continue;
    std::vector<std::string>& limits = ops[converter.op];
    for (const RegisteredConverter::Limit& limit : converter.limits) limits.emplace_back(limit.sentence);
    if (converter.pays) limits.emplace_back(kPays);
  }
  return ops;
}

StatusOr<Machine> Machine::For(const Target& target, const OptionValues& options) {
  Machine machine;
  machine.targets_ = {&target};
  if (target.configure) {
    machine.configured_ = std::make_shared<Target>(target);
    target.configure(options, *machine.configured_);
    machine.targets_ = {machine.configured_.get()};
  }
  while (!machine.targets_.back()->fallback.empty()) {
    KILN_ASSIGN_OR_RETURN(const Target* next, FindTarget(machine.targets_.back()->fallback));
    if (std::ranges::count(machine.targets_, next->name, &Target::name) > 0)
      return InternalError("target %s falls back on itself", next->name);
    machine.targets_.push_back(next);
  }
  if (target.formats.empty() || target.memories.empty() || target.memories.front().name != kMainMemory) {
    return InternalError("target %s needs a format, and main memory as its first", target.name);
  }

  for (const Target* owner : machine.targets_) {
    for (const Device& device : owner->devices) {
      if (machine.device(device.name) != nullptr || machine.memory(device.memory) == nullptr) {
        return InternalError("device %s of target %s repeats a name or uses an unknown memory", device.name,
                             target.name);
      }
      machine.devices_.push_back(device);
    }
    for (const RegisteredConverter& converter : Registry<RegisteredConverter>()) {
      if (converter.device.target != owner->name) continue;
      const bool first = machine.converters_.emplace(std::pair{converter.device.name, converter.op}, &converter).second;
      const Device* device = machine.device(converter.device.name);
      const bool is_compiled = converter.lower || converter.convert || (device != nullptr && device->compile_region);
      if (!first || !is_compiled || (converter.lower && converter.convert)) {
        return InternalError("device %s needs exactly one converter for %s, with `lower`, `convert` or a region",
                             converter.device.name, converter.op);
      }
    }
    for (const RegisteredConverter& converter : owner->converters)
      machine.converters_[{converter.device.name, converter.op}] = &converter;
  }
  return machine;
}

const Target& Machine::OwnerOf(std::string_view device) const {
  return **std::ranges::find_if(
      targets_, [&](const Target* target) { return std::ranges::count(target->devices, device, &Device::name) > 0; });
}

const Device* Machine::device(std::string_view name) const { return FindNamed(devices_, name); }

const MemorySpace* Machine::memory(std::string_view name) const { return FindNamed(target().memories, name); }

const RegisteredConverter* Machine::converter(std::string_view device, std::string_view op) const {
  const auto found = converters_.find({device, op});
  return found != converters_.end() ? found->second : nullptr;
}

bool Machine::Knows(std::string_view op) const {
  return std::ranges::any_of(devices_, [&](const Device& device) { return converter(device.name, op) != nullptr; });
}

bool Machine::IsInternal(const Value* value) const {
  if (value->uses().size() != 1 || value->type().quantization) return false;
  const auto [reader, operand] = value->uses().front();
  const RegisteredConverter* epilogue = converter(*reader);
  return operand == 0 && reader->device == value->producer().device && epilogue != nullptr && epilogue->extends_layer &&
         epilogue->extends_layer(*reader);
}

Value* Machine::LayerResult(const Node& node) const {
  Value* value = node.result();
  while (IsInternal(value)) value = value->uses().front().node->result();
  return value;
}

}  // namespace kiln
