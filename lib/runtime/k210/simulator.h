// Executes the bytes of a kmodel v4 as the vendor's runtime does on a host: the same integers, and floats in the same
// order.
#pragma once

#include <span>

#include "runtime/k210/kmodel_v4.h"
#include "runtime/k210/kpu.h"

namespace kiln::k210::v4 {

/// A K210's memories while it runs one model. Every access is checked, since a kmodel has no checksum.
class Board {
 public:
  explicit Board(const Model& model)
      : constants_(model.constants), main_(model.header.main_bytes), kpu_(kKpuRamBytes) {}

  /// The range must hold exactly a tensor of this type.
  StatusOr<Tensor> Read(const MemoryRange& range, TensorType type) const;
  /// The range as a vector.
  StatusOr<Tensor> Read(const MemoryRange& range, DType dtype) const {
    return Read(range, {dtype, {range.size / SizeOf(dtype)}});
  }
  /// The range must have exactly this size.
  Status Write(const MemoryRange& range, ByteView bytes);
  /// Lays out dense NCHW bytes in KPU RAM.
  Status Upload(const MemoryRange& range, const Shape4& shape, ByteView dense);

  std::span<uint8_t> kpu_ram() { return kpu_; }

 private:
  ByteView constants_;
  Bytes main_;
  Bytes kpu_;
};

/// Runs one node.
Status Execute(const Model::Node& node, Board& board);

// The opcodes. Each reads its own body.

Status RunKpuUpload(ByteReader& body, Board& board);
Status RunKpuConv2D(ByteReader& body, Board& board);

Status RunConcat(ByteReader& body, Board& board);
Status RunMemoryCopy(ByteReader& body, Board& board);
Status RunPad(ByteReader& body, Board& board);
Status RunStridedSlice(ByteReader& body, Board& board);
Status RunTranspose(ByteReader& body, Board& board);

Status RunBinary(ByteReader& body, Board& board);
Status RunDequantize(ByteReader& body, Board& board);
Status RunQuantize(ByteReader& body, Board& board);
Status RunQuantizedBinary(ByteReader& body, Board& board);
Status RunTableLookup(ByteReader& body, Board& board);
Status RunUnary(ByteReader& body, Board& board);

Status RunConv2D(ByteReader& body, Board& board);
Status RunMatMul(ByteReader& body, Board& board);
Status RunReduce(ByteReader& body, Board& board);
Status RunReduceWindow2D(ByteReader& body, Board& board);
Status RunSoftmax(ByteReader& body, Board& board);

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

/// Zeros, if a tensor of that type could lie in the range. Checking first keeps a damaged shape from taking all memory.
StatusOr<Tensor> NewResult(const MemoryRange& range, TensorType type);

inline float Clamp(float x, Bounds bounds) { return std::min(std::max(x, bounds.min), bounds.max); }

}  // namespace kiln::k210::v4
