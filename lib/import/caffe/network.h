// The network that a Caffe file describes, as it is for inference. Caffe writes to a blob in place, and saves a network
// with its data layers and losses. Here each tensor has one name, and those layers are gone.
#pragma once

#include "import/builder.h"
#include "import/caffe/message.h"
#include "import/cut.h"

namespace kiln::caffe_import {

struct Network {
  struct Layer {
    const Message* message;
    std::string name, type;
    /// A loss layer that was replaced by its softmax, its sigmoid or an identity. Its other parameters are ignored.
    bool was_loss = false;
  };

  std::vector<DeclaredInput> inputs;
  /// These two have an entry for each layer. A blob's name means its last value, and earlier ones have "#" and a
  /// number.
  std::vector<Layer> layers;
  std::vector<SourceNode> nodes;
  std::vector<std::string> outputs;
  /// What a data layer did to the pictures. Empty if there was none, or it did nothing.
  std::string preprocessing;
};

/// Whether the layer's include and exclude rules put it in the TEST phase, at level 0 with no stages.
bool IsForInference(const Message& layer);

/// From the field "layer", or the older "layers".
std::vector<const Message*> LayersOf(const Message& net);

/// A .prototxt may have layers for both phases. A .caffemodel has only those that were in use.
StatusOr<Network> ReadNetwork(const Message& net, bool has_both_phases);

}  // namespace kiln::caffe_import
