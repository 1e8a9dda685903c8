#pragma once

#include <limits>
#include <unordered_map>

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/message_lite.h>

#include "base/large_bytes.h"
#include "import/onnx/tensors.h"

namespace kiln::onnx_import {

struct ParsedModel {
  kiln_onnx::ModelProto proto;
  /// The values of its large initialisers, which the proto lacks.
  std::unordered_map<const kiln_onnx::TensorProto*, Tensor> weights;
};

/// Feeds protobuf in pieces, and ends the stream on cancellation, since no exception may pass through protobuf.
class CancellableStream : public google::protobuf::io::ZeroCopyInputStream {
 public:
  explicit CancellableStream(ByteView bytes)
      : pieces_(bytes.data(), static_cast<int>(bytes.size()), kBytesBetweenPolls) {}

  bool Next(const void** data, int* size) override {
    Cancellation* const cancellation = Cancellation::Current();
    return (cancellation == nullptr || !cancellation->Poll()) && pieces_.Next(data, size);
  }
  void BackUp(int count) override { pieces_.BackUp(count); }
  bool Skip(int count) override { return pieces_.Skip(count); }
  int64_t ByteCount() const override { return pieces_.ByteCount(); }

 private:
  google::protobuf::io::ArrayInputStream pieces_;
};

inline bool Merge(ByteView bytes, google::protobuf::MessageLite& message) {
  if (bytes.size() > std::numeric_limits<int>::max()) return false;
  CancellableStream stream(bytes);
  const bool parsed = message.MergeFromBoundedZeroCopyStream(&stream, static_cast<int>(bytes.size()));
  CancellationPoint();
  return parsed;
}

}  // namespace kiln::onnx_import
