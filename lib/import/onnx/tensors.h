// ONNX's encodings of constant data.
#pragma once

#include <map>
#include <set>

#include <kiln_onnx.pb.h>

#include "kiln/base/file.h"
#include "kiln/base/tensor.h"

namespace kiln::onnx_import {

/// Data in another file is read only from the folder of `model`, and not at all if that path is empty.
struct DataFolder {
  std::string model;
  std::map<std::string, MappedFile> files;
};

StatusOr<Tensor> ReadTensor(const kiln_onnx::TensorProto& proto, DataFolder& folder);
StatusOr<Tensor> ReadTensor(const kiln_onnx::SparseTensorProto& proto, DataFolder& folder);

/// An initialiser may also have 4-bit integers, which become bytes.
StatusOr<Tensor> ReadWeight(const kiln_onnx::TensorProto& proto, DataFolder& folder);

/// An initialiser from its raw data, deferred if possible. Absent if the data has the wrong size, or is too small to be
/// worth deferring.
std::optional<Tensor> LargeWeight(const kiln_onnx::TensorProto& proto, const MappedFile& raw);

/// The locations of the other files that hold a graph's data, whether or not a node needs it.
std::set<std::string> DataFiles(const kiln_onnx::GraphProto& graph);

}  // namespace kiln::onnx_import
