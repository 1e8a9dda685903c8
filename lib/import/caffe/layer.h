// A Caffe layer as the functions that import one see it. Blobs are float32, and feature maps are NCHW.
#pragma once

#include <variant>

#include "import/caffe/message.h"
#include "import/decompose.h"
#include "import/expression.h"

namespace kiln::caffe_import {

using Ints = std::vector<int64_t>;

struct CaffeLayer {
  ModelBuilder& builder;
  /// The message of its own kind, such as its convolution_param.
  const Message& parameters;
  /// The layer of its name in the .caffemodel, if there is one.
  const Message* trained;
  /// Its inputs, of which there is at least one. Caffe calls inputs bottoms, and outputs tops.
  Values bottoms;
  size_t top_count;
  /// Whether it was saved while it was being trained.
  bool is_in_training;

  Expr input(size_t index = 0) const;
  const Shape& shape() const { return bottoms[0]->shape(); }
  int64_t rank() const { return std::ssize(shape()); }
  /// The parameter "axis", as an axis of the first bottom.
  StatusOr<int64_t> Axis(int64_t fallback) const { return ResolveAxis(parameters.Int("axis", fallback), rank()); }
  /// A blob of weights as `shape`, in which one size may be -1. Old files give every blob four axes.
  Expr Weights(size_t index, const Shape& shape) const;
  /// The shape of one value for each channel, to broadcast against the first bottom.
  Shape PerChannel() const;
};

struct LayerRow {
  std::string_view type;
  std::variant<Built (*)(const CaffeLayer&), StatusOr<Values> (*)(const CaffeLayer&)> import;
  /// The field that holds its parameters.
  std::string_view field;
  /// What of Caffe's layer is left out.
  std::string_view limits;
  size_t most_bottoms = 1;
};
using LayerRows = std::vector<LayerRow>;

inline constexpr size_t kAnyBottoms = SIZE_MAX;

LayerRows DetectionLayers();
LayerRows ElementwiseLayers();
LayerRows ShapeLayers();
LayerRows WeightAndWindowLayers();

/// In capitals and without underscores, so that the old "INNER_PRODUCT" and the new "InnerProduct" are alike.
std::string PlainType(std::string_view type);
/// Null if there is none.
const LayerRow* FindLayer(std::string_view type);

}  // namespace kiln::caffe_import
