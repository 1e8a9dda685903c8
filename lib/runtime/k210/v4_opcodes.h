// What the decoders of kmodel v4's opcodes share.
#pragma once

#include "runtime/k210/routines.h"

namespace kiln::k210::v4 {

std::span<const OperationType> MovementOpcodes();
std::span<const OperationType> ElementwiseOpcodes();
std::span<const OperationType> LayerOpcodes();

constexpr OperationType Decodes(Opcode opcode, std::string_view name, Compute (*decode)(Decoder&)) {
  return {static_cast<uint32_t>(opcode), name, decode};
}

/// The start of most bodies.
template <class Args>
struct OneInput {
  MemoryRange in, out;
  Args args;
};
template <class Args>
struct TwoInputs {
  MemoryRange a, b, out;
  Args args;
};

/// The runtime ignores the size of a range wherever the body gives a shape.
inline Place At(const MemoryRange& range, TensorType type) { return {range.memory, range.start, std::move(type)}; }

/// NCHW bytes in the KPU's layout.
inline Place MapAt(const MemoryRange& range, const Shape4& shape) {
  return {range.memory, range.start, Levels(ToShape(shape)), MapShape{shape[1], shape[2], shape[3]}};
}

inline float Clamp(float x, Bounds bounds) { return std::min(std::max(x, bounds.min), bounds.max); }

/// round(value * multiplier / 2^shift), halves up. Both the value and the result are cut to 32 bits.
inline int64_t Scale(int64_t value, int32_t multiplier, int32_t shift) {
  const int64_t product = int64_t{static_cast<int32_t>(value)} * multiplier;
  return static_cast<int32_t>((product + (int64_t{1} << shift >> 1)) >> shift);
}
inline void CheckShift(int32_t shift, Decoder& decoder) {
  decoder.Require(shift >= 0 && shift <= 62, "a shift is out of range");
}

}  // namespace kiln::k210::v4
