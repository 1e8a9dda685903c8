#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kiln/base/file.h"
#include "kiln/ir/graph.h"

namespace kiln {

struct ImportOptions {
  /// Shapes by input name, in the model's own layout. The empty name stands for a model's only input.
  std::map<std::string, Shape> input_shapes;
  /// Tensors to give as the outputs, in place of the model's own. Nodes that they do not depend on are not imported.
  std::vector<std::string> outputs;
  /// The model's path, for finding its other files, such as external data. If it is empty, a model that needs such
  /// files is refused.
  std::string path;
  /// Optional. What a run will give as input number `index`, if that is known. Open (dynamic) dimensions are taken from
  /// it, and so are the values of an input that decides a shape. Such an input stays in the graph, unused.
  std::function<std::optional<Tensor>(size_t index)> known_input;
  /// Optional. Told of each choice that was made for the user, such as a batch size.
  std::function<void(const std::string& message)> on_note;
  /// Further tensors to give after the outputs, marked as kept. One that is already an output is not added again.
  std::vector<std::string> kept;
  /// Optional. Told of each file that holds data of the model.
  std::function<void(const std::string& path)> on_data_file;
  /// Inputs that become constants, by name: one value for all elements, or one for each.
  std::map<std::string, std::vector<double>> constants;
  /// Inputs that become state, each with the tensor that is its next value. They start as zeros.
  std::map<std::string, std::string> states;
  /// Optional. Told of each entry of an ONNX model's metadata, and each file that is packed into a TFLite model.
  std::function<void(const std::string& name, const std::string& text)> on_metadata;
  /// Optional. Told of each node whose first output has another name than the node.
  std::function<void(const std::string& node, const std::string& tensor)> on_tensor_name;
  /// Sizes by the names that an ONNX model gives its inputs' open dimensions.
  std::map<std::string, int64_t> dimensions;
  /// Optional. Told of each axis of an input whose size came from `dimensions`.
  std::function<void(const std::string& dimension, const std::string& input, size_t axis)> on_dimension;
  /// The path of a Caffe model's network, in place of the one in its .caffemodel.
  std::string prototxt;
  /// The key of a TFLite model's signature. The inputs and outputs then take its names.
  std::string signature;
  /// Other names that the caller uses for inputs and outputs. A tensor takes its signature's name if that is listed
  /// here.
  std::set<std::string> used_names;
};

/// Reads an ONNX, TFLite or Caffe model; the contents tell which. The error for a model with unsupported nodes lists
/// them all.
StatusOr<Graph> ImportModel(ByteView bytes, const ImportOptions& options = {});

/// Reads a model once, to import it any number of times. The graphs' large weights are deferred, and keep the file
/// mapped.
using ModelImporter = std::function<StatusOr<Graph>(const ImportOptions&)>;
StatusOr<ModelImporter> OpenModel(const MappedFile& file);

/// An operator of a source format that can be imported.
struct SourceOperator {
  std::string name;
  /// What of its specification is left out. Empty if nothing is.
  std::string_view limits;
};

/// Sorted by name.
std::vector<SourceOperator> OnnxOperators();
std::vector<SourceOperator> TfliteOperators();
std::vector<SourceOperator> CaffeOperators();

}  // namespace kiln
