// A KPU layer as the hardware reads it: 12 register words and three tables.
#pragma once

#include <array>
#include <cstdint>

#include "runtime/k210/kpu.h"

namespace kiln::k210 {

using KpuRegisters = std::array<uint64_t, 12>;

/// Fails, naming the field, if a value does not fit.
StatusOr<KpuRegisters> EncodeRegisters(const KpuConfig& config);

/// The fields that the vendor's host model reads.
StatusOr<KpuConfig> ReadRegisters(const KpuRegisters& registers, int64_t weight_bytes);

/// Also checks every field that follows from the others. The vendor's host model ignores those, but silicon needs them.
StatusOr<KpuConfig> DecodeRegisters(const KpuRegisters& registers, int64_t weight_bytes);

inline constexpr int64_t kBatchNormEntryBytes = 8;
inline constexpr int64_t kActivationTableBytes = 144;

struct KpuTables {
  ByteView batch_norm, activation, weights;
};

Bytes EncodeBatchNorm(std::span<const BatchNormEntry> entries);
Bytes EncodeActivation(const ActivationTable& table);
Bytes EncodeWeights(const KpuLayer& layer);

/// Fails if a table's size does not match the configuration.
StatusOr<KpuLayer> DecodeLayer(const KpuConfig& config, const KpuTables& tables);

}  // namespace kiln::k210
