#include "targets/cpu/cpu.h"

#include <algorithm>
#include <numeric>

#include <absl/strings/match.h>
#include <absl/strings/str_split.h>

namespace kiln::cpu {

StatusOr<uint32_t> FindEnumerator(kernels::EnumSpelling spelling, std::string_view name) {
  std::string wanted = "k" + std::string(name);
  std::erase(wanted, '_');
  for (uint32_t code = 0; const absl::string_view enumerator : absl::StrSplit(spelling.enumerators, ", ")) {
    if (absl::EqualsIgnoreCase(enumerator, wanted)) return code;
    ++code;
  }
  return InternalError("the kernels have no %s for %s", spelling.type, name);
}

void SetKernels(Layer& layer, std::vector<kernels::Kernel> list) {
  const auto command = std::make_shared<KernelCommand>();
  command->kernels = std::move(list);
  layer.kernel = command->name();
  layer.command = command;
  layer.scratch_bytes = 0;
  for (const kernels::Kernel& kernel : command->kernels) {
    layer.scratch_bytes = std::max(layer.scratch_bytes, kernel.ScratchBytes());
    layer.may_fail |= kernel.failure() != nullptr;
  }
}

Layer LayerOf(std::vector<kernels::Kernel> list, LayerInputs inputs) {
  Layer layer{.inputs = std::move(inputs)};
  if (list.size() == 1 && list[0].runs_in_place()) layer.sharing = Sharing::kInPlace;
  SetKernels(layer, std::move(list));
  return layer;
}

std::span<const kernels::Kernel> KernelsOf(const Layer& layer) {
  const auto* command = dynamic_cast<const KernelCommand*>(layer.command.get());
  return command != nullptr ? command->kernels : std::span<const kernels::Kernel>();
}

Tensor EveryByte(const TensorType& type) {
  Tensor bytes(type.WithShape({1, 256}));
  std::iota(bytes.mutable_bytes().begin(), bytes.mutable_bytes().end(), uint8_t{0});
  return bytes;
}

static_assert(kernels::kMaxLoops >= kMaxRank);

kernels::Loops MakeLoops(const Shape& shape, const Walk& a, const Walk& b, const Walk& out) {
  using kernels::Loops;
  const Walk* walks[Loops::kOperands] = {&a, &b, &out};
  Loops loops{};
  for (int operand = 0; operand < Loops::kOperands; ++operand) {
    loops.first[operand] = Narrow(walks[operand]->first);
    loops.stride[operand][0] = 1;  // Stays only if there is a single element.
  }

  int used = 0;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    const auto stride = [&](int operand) {
      return walks[operand]->strides.empty() ? 0 : walks[operand]->strides[axis];
    };
    bool continues = used > 0;
    for (int operand = 0; continues && operand < Loops::kOperands; ++operand) {
      continues = stride(operand) == int64_t{loops.stride[operand][used - 1]} * loops.size[used - 1];
    }
    if (!continues) {
      for (int operand = 0; operand < Loops::kOperands; ++operand)
        loops.stride[operand][used] = Narrow(stride(operand));
      ++used;
    }
    loops.size[used - 1] *= Narrow(shape[axis]);
  }
  return loops;
}

kernels::Loops BroadcastLoops(const Node& node, size_t a, size_t b) {
  const Shape& shape = node.result()->shape();
  return MakeLoops(shape, {BroadcastStrides(node.input(a)->shape())}, {BroadcastStrides(node.input(b)->shape())},
                   {Strides(shape)});
}

StatusOr<kernels::ReduceParams> ToReduceParams(NodeRef<Reduce> reduce) {
  const Shape &input = reduce.input()->shape(), &output = reduce.result()->shape();
  KILN_ASSIGN_OR_RETURN(const auto op, CodeOf<kernels::ReduceOp>(reduce->kind));
  return kernels::ReduceParams{MakeLoops(input, {Strides(input)}, {}, {BroadcastStrides(output)}), op,
                               Narrow(ElementCount(input)), Narrow(ElementCount(output))};
}

}  // namespace kiln::cpu
