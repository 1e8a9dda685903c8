// A kmodel of either version, decoded into operations.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/k210/operation.h"

namespace kiln::k210 {

/// Both versions have a table of these, and then the bodies back to back.
struct TableEntry {
  uint32_t code, body_bytes;
};

/// The views point into the file's bytes.
struct Kmodel {
  int version = 0;
  int64_t file_bytes = 0;
  int64_t main_bytes = 0;
  int64_t weight_bytes = 1;
  ByteView constants;
  std::vector<Place> inputs;
  std::vector<Place> outputs;
  std::vector<Operation> operations;
  /// Whatever follows the last body.
  ByteView rest;

  /// "layer 3 (K210_CONV)" or "node 3 (kpu_conv2d)".
  std::string Describe(size_t operation) const;
  /// The most that one operation allocates.
  int64_t heap_bytes() const;
  /// What main RAM must hold: the whole file, the main buffer and the heap.
  int64_t ram_bytes() const { return file_bytes + main_bytes + heap_bytes(); }
};

/// Whether the bytes start like a kmodel of any version.
bool IsKmodel(ByteView file);

/// Validates the file fully, so that its operations can run with no further check. A kmodel has no checksum.
StatusOr<Kmodel> DecodeKmodel(ByteView file, const KpuPath& path = *UsableKpuPaths().front());

namespace v3 {
std::span<const OperationType> LayerTypes();
}

}  // namespace kiln::k210
