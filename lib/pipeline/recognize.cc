#include "pipeline/recognize.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <unordered_map>

#include "ir/splice.h"
#include "kiln/base/text.h"
#include "kiln/ir/evaluate.h"
#include "kiln/ir/ops.h"
#include "pipeline/heads.h"
#include "pipeline/pipeline.h"

namespace kiln::pipeline {
namespace {

struct Family {
  std::string_view name;
  /// What each tensor of a grid holds. Keypoints may be one more.
  std::vector<std::string> tensors;
  OptionValues options;

  bool has_anchors() const { return tensors.size() == 1; }
  bool has_objectness() const { return tensors.size() != 2; }
};

std::vector<Family> Families() {
  const std::string product = "sigmoid(objectness) * sigmoid(class)";
  const auto centred = [&](const char* centre, const char* size) {
    return OptionValues{{"score", product}, {"box-centre", centre}, {"box-size", size}};
  };
  return {{"YOLOv8 or YOLO11",
           {"box", "classes"},
           {{"score", "sigmoid(class)"},
            {"box-min", "(cell + 0.5 - t) * stride"},
            {"box-max", "(cell + 0.5 + t) * stride"}}},
          {"YOLOv5",
           {"box,objectness,classes"},
           centred("(cell + 2 * sigmoid(t) - 0.5) * stride", "anchor * (2 * sigmoid(t))^2")},
          {"YOLOv3", {"box,objectness,classes"}, centred("(cell + sigmoid(t)) * stride", "anchor * exp(t)")},
          {"YOLOX", {"box", "objectness", "classes"}, centred("(cell + t) * stride", "exp(t) * stride")}};
}

// ---- The end of the graph

// ONNX passes plain integers from a QuantizeLinear to a DequantizeLinear. This is true of both ends of such a pair.
bool PassesIntegers(const Node& node) {
  if (!node.is<Reinterpret>()) return false;
  const auto restores = [](const Node& back) {
    const Node& away = back.input()->producer();
    return back.is<Reinterpret>() && away.is<Reinterpret>() && away.input()->type() == back.result()->type();
  };
  return restores(node) || std::ranges::all_of(node.result()->uses(), [&](Use use) { return restores(*use.node); });
}

// Whether it is a convolution of the network proper. YOLOv8's decoding has one too, straight after a softmax, which
// takes the expected value of a box's bins.
bool IsLayer(const Node& node) {
  if (!node.is<Conv2D>()) return false;
  const Node* source = &node.input()->producer();
  while (source->op().info().moves_data || source->is<Convert>() || source->is<DynamicQuantize>() ||
         PassesIntegers(*source))
    source = &source->input()->producer();
  return !source->is<Softmax>();
}

// A quantised ONNX model rounds a layer's result in a node of its own, or if it is dynamic, adds its bias in one.
bool EndsLayer(const Node& node) {
  if (const auto* binary = node.op().as<Binary>()) {
    const Node& layer = node.input()->producer();
    return binary->kind == Binary::Kind::kAdd && node.input(1)->constant() != nullptr && IsLayer(layer) &&
           layer.input()->producer().is<DynamicQuantize>();
  }
  if (node.is<Convert>()) return node.input()->uses().size() == 1 && EndsLayer(node.input()->producer());
  return IsLayer(node);
}

// The model's own decoding, run in float on random heads: every value from the heads to the output.
struct Probe {
  std::vector<Value*> heads;
  std::unordered_map<const Value*, Tensor> values;
  Tensor output;
  bool has_rounded_constants = false;
};

Tensor FirstOfBatch(const Tensor& batch) {
  Shape shape = batch.shape();
  shape[0] = 1;
  return ReadStrided(batch, shape, Strides(shape));
}

Status RunDecoding(const Graph& graph, Value* output, Probe& probe) {
  std::minstd_rand random;  // NOLINT(bugprone-random-generator-seed): a verdict must repeat.
  for (const Value* head : probe.heads) {
    Tensor& tensor = probe.values[head] = Tensor(head->type().Real());
    for (float& value : tensor.mutable_values<float>()) value = static_cast<float>(random() % 4001) / 1000 - 2;
  }
  for (const Node* node : graph.order()) {
    const auto is_known = [&](const Value* value) {
      return value->constant() != nullptr || probe.values.contains(value);
    };
    if (!NeedsDevice(*node) || probe.values.contains(node->result()) || !std::ranges::all_of(node->inputs(), is_known))
      continue;
    if (PassesIntegers(*node) && node->input()->constant() == nullptr) {
      probe.values[node->result()] = probe.values[node->input()];
      continue;
    }
    std::vector<Tensor> operands;
    for (const Value* input : node->inputs()) {
      operands.push_back(input->constant() != nullptr ? Dequantize(*input->constant()) : probe.values[input]);
      probe.has_rounded_constants |= input->constant() != nullptr && input->type().quantization;
    }
    std::vector<TensorType> types = node->result_types();
    for (TensorType& type : types) type = type.Real();
    if (node->op().info().sees_stored_values) return Unsupported("its decoding has %s", Describe(*node));
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> results, node->op().Evaluate(operands, types));
    for (size_t i = 0; i < results.size(); ++i) probe.values[node->result(i)] = results[i];
  }
  probe.output = CastTo(probe.values[output], DType::kFloat32);
  if (probe.heads[0]->shape()[0] == 1) return OkStatus();
  probe.output = FirstOfBatch(probe.output);
  for (const Value* head : probe.heads) probe.values[head] = FirstOfBatch(probe.values[head]);
  return OkStatus();
}

// ---- One guess

// How the output lists its candidates. Each is a box, an objectness if any, the classes and the keypoints.
struct Listing {
  bool by_rows, anchors_innermost, is_normalized, has_corners, has_normalized_keypoints;
};

// Kiln's decoding of the probe's heads under one guess, to compare with the model's.
class Trial {
 public:
  static StatusOr<Trial> Run(const Probe& probe, const Recognized& guess, const TensorInfo& image, int64_t candidates) {
    OptionValues options = guess.options;
    options.insert({{"nms", "none"}, {"capacity", std::to_string(std::min(candidates, DetPost::kMaxCapacity))}});
    KILN_ASSIGN_OR_RETURN(const Settings settings, Settings::Of(options, {}));
    std::vector<TensorInfo> infos;
    std::vector<Tensor> inputs;
    for (const Value* head : guess.heads) {
      infos.push_back({"", inputs.emplace_back(probe.values.at(head)).type(), Layout::kNchw});
    }
    KILN_ASSIGN_OR_RETURN(const Ends ends, Ends::For(settings, {&image, 1}, infos));
    Trial trial(probe, *Find<DetPost>(ends.back), *Find<DecodeBoxes>(ends.back), candidates);
    const int64_t heads = std::ssize(trial.post_.cells);
    inputs.push_back(Tensor::Of<float>({1}, {0}));
    inputs.push_back(Tensor::Of({heads}, std::vector(heads, DetPost::kNoLevel)));
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> results, Evaluate(
                                                                 ends.back, inputs,
                                                                 [&](const Node& node, Tensors made) {
                                                                   if (node.is<DetPost>()) trial.records_ = made[0];
                                                                 }));
    trial.rows_ = results[0];
    return trial;
  }

  // If the two agree on every candidate, the size of each head's anchor. The trial's own are 1x1.
  std::optional<std::vector<std::array<float, 2>>> Compare(const Listing& listing, bool has_anchors) const {
    std::vector<std::array<float, 2>> anchors(post_.cells.size(),
                                              {has_anchors ? 0.0F : 1.0F, has_anchors ? 0.0F : 1.0F});
    for (int64_t i = 0; i < rows_.shape()[0]; ++i) {
      const float* record = &records_.values<float>()[i * records_.shape()[1]];
      const auto head = static_cast<size_t>(record[2]);
      if (!Agree(listing, head, static_cast<int64_t>(record[3]),
                 rows_.values<float>().subspan(i * rows_.shape()[1], rows_.shape()[1]), anchors[head]))
        return std::nullopt;
    }
    return anchors;
  }

  int64_t classes() const { return post_.sizes[DetPost::kClasses]; }
  int64_t row_size() const {
    return 4 + post_.sizes[DetPost::kObjectness] + classes() + post_.sizes[DetPost::kKeypoints];
  }

 private:
  Trial(const Probe& probe, DetPost post, DecodeBoxes decode, int64_t candidates)
      : probe_(&probe), post_(std::move(post)), decode_(std::move(decode)), candidates_(candidates) {}

  float StrideOf(size_t head) const { return decode_.heads[head * DecodeBoxes::kHeadNumbers + 2]; }

  int64_t IndexOf(const Listing& listing, size_t head, int64_t cell) const {
    int64_t before = 0, anchor = 0, anchors = 0;
    for (size_t other = 0; other < post_.cells.size(); ++other) {
      if (StrideOf(other) == StrideOf(head)) {
        anchor += other < head ? 1 : 0;
        ++anchors;
      } else if (other < head) {
        before += post_.cells[other];
      }
    }
    return before + (listing.anchors_innermost ? cell * anchors + anchor : anchor * post_.cells[head] + cell);
  }

  // An anchor of size 0 is taken from this candidate.
  bool Agree(const Listing& listing, size_t head, int64_t cell, std::span<const float> row,
             std::array<float, 2>& anchor) const {
    const int64_t index = IndexOf(listing, head, cell);
    const auto given = [&](int64_t value) {
      return probe_->output.values<float>()[listing.by_rows ? index * row_size() + value : value * candidates_ + index];
    };
    const int64_t first_class = 4 + post_.sizes[DetPost::kObjectness];
    const float score = given(first_class + static_cast<int64_t>(row[5])) * (first_class > 4 ? given(4) : 1);
    bool agree = std::abs(score - row[4]) < 0.01F;
    for (int64_t axis = 0; axis < 2; ++axis) {
      const float side = decode_.input[axis];
      const auto is_near = [&](float a, float b) {
        const float reach = std::max(side, std::abs(a));
        return std::abs(a - b) <=
               (probe_->has_rounded_constants ? StrideOf(head) / 4 + reach / 64 : StrideOf(head) / 32 + reach / 512);
      };
      const float a = given(axis) * (listing.is_normalized ? side : 1);
      const float b = given(2 + axis) * (listing.is_normalized ? side : 1);
      const float size = listing.has_corners ? b - a : b;
      const float own_size = row[2 + axis] - row[axis];
      if (anchor[axis] == 0) anchor[axis] = size / own_size;
      agree &= is_near(listing.has_corners ? (a + b) / 2 : a, (row[axis] + row[2 + axis]) / 2) &&
               is_near(size, own_size * anchor[axis]) && anchor[axis] > 0;
      for (int64_t k = 0; k < post_.sizes[DetPost::kKeypoints]; k += decode_.keypoint_size) {
        const int64_t at = first_class + classes() + k;
        agree &= is_near(given(at + axis) * (listing.has_normalized_keypoints ? side : 1),
                         row[DecodeBoxes::kRowHeader + k + axis]);
        agree &= decode_.keypoint_size == 2 || std::abs(given(at + 2) - row[DecodeBoxes::kRowHeader + k + 2]) < 0.01F;
      }
    }
    return agree;
  }

  const Probe* probe_;
  DetPost post_;
  DecodeBoxes decode_;
  int64_t candidates_;
  Tensor records_, rows_;
};

// ---- The guesses

// The heads of each grid, by its stride.
using Grids = std::map<int64_t, std::vector<Value*>>;

// With the tensors of each grid in this order. `keypoint_size` is 0 for none.
Recognized GuessFor(const Family& family, const Grids& grids, std::span<const size_t> order, int64_t keypoint_size) {
  Recognized guess{.family = family.name, .options = family.options};
  std::vector<std::string> strides;
  for (const auto& [stride, heads] : grids) {
    strides.push_back(std::to_string(stride));
    for (const size_t i : order) guess.heads.push_back(heads[i]);
  }
  std::vector<std::string> tensors = family.tensors;
  if (const int64_t bins = guess.heads[0]->shape()[1] / 4; tensors[0] == "box" && bins > 1)
    tensors[0] += Formatted(":%d", bins);
  if (keypoint_size > 0) {
    tensors.push_back(
        Formatted("keypoints:%dx%d", guess.heads[order.size() - 1]->shape()[1] / keypoint_size, keypoint_size));
    guess.options["keypoint"] = "(cell + 2 * t) * stride";
    if (keypoint_size > 2) guess.options["keypoint-logits"] = "true";
  }
  guess.options.insert({{"detect", Join(tensors, "/")}, {"strides", Join(strides, ",")}});
  return guess;
}

std::string AnchorText(std::span<const std::array<float, 2>> anchors, size_t each_grid) {
  std::string text;
  for (size_t i = 0; i < anchors.size(); ++i)
    text += Formatted("%s%.4gx%.4g", i == 0 ? "" : i % each_grid == 0 ? "/" : ",", anchors[i][0], anchors[i][1]);
  return text;
}

std::optional<Recognized> Confirm(Recognized guess, const Family& family, const Probe& probe, const TensorInfo& image,
                                  int64_t candidates, size_t anchors) {
  if (family.has_anchors())
    guess.options["anchors"] = AnchorText(std::vector(anchors, std::array{1.0F, 1.0F}), anchors);
  const StatusOr<Trial> trial = Trial::Run(probe, guess, image, candidates);
  if (!trial.ok() || trial->row_size() * candidates != probe.output.size()) return std::nullopt;
  std::optional<std::vector<std::array<float, 2>>> sizes;
  ForEachIndex({2, 2, 2, 2, 2}, [&](const Shape& is) {
    if (!sizes) sizes = trial->Compare({is[0] > 0, is[1] > 0, is[2] > 0, is[3] > 0, is[4] > 0}, family.has_anchors());
  });
  if (!sizes) return std::nullopt;
  if (family.has_anchors()) guess.options["anchors"] = AnchorText(*sizes, anchors);
  guess.classes = trial->classes();
  return guess;
}

std::optional<Recognized> TryFamily(const Family& family, const Grids& grids, const Probe& probe,
                                    const TensorInfo& image, int64_t candidates, size_t anchors) {
  const size_t count = grids.begin()->second.size();
  const bool has_keypoints = !family.has_objectness() && count == family.tensors.size() + 1;
  if ((count != family.tensors.size() && !has_keypoints) || (anchors > 1 && !family.has_anchors())) return std::nullopt;
  std::vector<size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  do {
    for (const int64_t keypoint_size : has_keypoints ? std::vector<int64_t>{3, 2} : std::vector<int64_t>{0}) {
      if (auto found =
              Confirm(GuessFor(family, grids, order, keypoint_size), family, probe, image, candidates, anchors))
        return found;
    }
  } while (std::ranges::next_permutation(order).found);
  return std::nullopt;
}

StatusOr<Grids> GridsOf(std::span<Value* const> heads, const TensorInfo& image) {
  constexpr size_t kMostTensors = 3;
  Grids grids;
  for (Value* head : heads) {
    if (!EndsLayer(head->producer())) return Unsupported("its output does not come from convolutions alone");
    const Shape& shape = head->shape();
    const int64_t stride = CeilDiv(image.width(), std::max<int64_t>(shape[3], 1));
    if (shape[0] != image.type.shape[0] || shape[1] == 0 || CeilDiv(image.width(), stride) != shape[3] ||
        CeilDiv(image.height(), stride) != shape[2])
      return Unsupported("%s gives %s, which is not a grid over each picture", Describe(head->producer()),
                         ToString(shape));
    grids[stride].push_back(head);
  }
  const auto is_unlike = [&](const auto& grid) { return grid.second.size() != grids.begin()->second.size(); };
  if (grids.empty() || std::ranges::any_of(grids, is_unlike) || grids.begin()->second.size() > kMostTensors)
    return Unsupported("its last convolutions are not the same one, two or three for each grid");
  return grids;
}

}  // namespace

StatusOr<Recognized> RecognizeDetector(const Graph& graph) {
  const std::vector<TensorInfo> inputs = InputInfo(graph);
  const TensorInfo* image = FirstImage(inputs).value_or(nullptr);
  if (image == nullptr) return Unsupported("it has no image input");
  std::vector<Value*> outputs;
  for (Node* output : graph.outputs()) {
    if (!NodeRef<Output>(*output)->kept) outputs.push_back(output->input());
  }
  if (outputs.size() != 1) return Unsupported("it has %d outputs, and not one list of decoded boxes", outputs.size());

  Probe probe;
  FindCaptures(outputs, [](const Node& node) { return !node.is<Input>() && !EndsLayer(node); }, probe.heads);
  KILN_ASSIGN_OR_RETURN(const Grids grids, GridsOf(probe.heads, *image));
  int64_t cells = 0;
  for (const auto& [stride, heads] : grids) cells += heads[0]->shape()[2] * heads[0]->shape()[3];
  Shape shape = outputs[0]->shape();
  TensorInfo picture = *image;
  if (!shape.empty() && shape[0] == picture.type.shape[0]) shape[0] = picture.type.shape[0] = 1;
  std::erase(shape, 1);
  constexpr int64_t kMostAnchors = 16;
  const auto candidates = std::ranges::find_if(
      shape, [&](int64_t size) { return size > 0 && size % cells == 0 && size / cells <= kMostAnchors; });
  if (shape.size() != 2 || candidates == shape.end() || picture.type.shape[0] != 1)
    return Unsupported("its output is %s, and not a list with a box for each of the %d cells of its grids",
                       ToString(outputs[0]->shape()), cells);

  KILN_RETURN_IF_ERROR(RunDecoding(graph, outputs[0], probe));
  for (const Family& family : Families()) {
    if (auto found = TryFamily(family, grids, probe, picture, *candidates, *candidates / cells))
      return *std::move(found);
  }
  return Unsupported("its output does not hold boxes that are decoded as in YOLOv3, YOLOv5, YOLOv8, YOLO11 or YOLOX");
}

}  // namespace kiln::pipeline
