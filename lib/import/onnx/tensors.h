// ONNX's encodings of constant data.
#pragma once

#include <set>

#include <kiln_onnx.pb.h>

#include "kiln/base/file.h"
#include "kiln/base/tensor.h"

namespace kiln::onnx_import {

/// Data in another file is read only from inside `directory`, and not at all if that is empty.
StatusOr<Tensor> ReadTensor(const kiln_onnx::TensorProto& proto, const std::string& directory = {});
StatusOr<Tensor> ReadTensor(const kiln_onnx::SparseTensorProto& proto, const std::string& directory = {});

/// The tensor whose raw data this is. Nothing if they do not fit.
std::optional<Tensor> DeferredTensor(const kiln_onnx::TensorProto& proto, const MappedFile& raw);

/// The locations of the other files that hold a graph's data, whether or not a node needs it.
std::set<std::string> DataFiles(const kiln_onnx::GraphProto& graph);

}  // namespace kiln::onnx_import
