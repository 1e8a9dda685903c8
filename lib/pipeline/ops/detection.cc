#include "pipeline/ops/detection.h"

#include <algorithm>
#include <cmath>

#include "kiln/base/similarity.h"
#include "kiln/base/text.h"
#include "kiln/ir/ops/boxes.h"
#include "pipeline/ops/formula.h"

namespace kiln {
namespace {

// Records hold the indices of cells and classes as floats, which are exact up to this.
constexpr int64_t kMaxIndex = 1 << 24;

TensorType Integers(int64_t count) { return {DType::kInt32, {count}}; }

Status ExpectList(Types inputs, int64_t least_row) {
  const TensorType& list = inputs[0];
  if (list.dtype == DType::kFloat32 && list.rank() == 2 && list.shape[0] >= 1 &&
      list.shape[0] <= DetPost::kMaxCapacity && list.shape[1] >= least_row && inputs[1] == Integers(1)) {
    return OkStatus();
  }
  return Invalid("%s and %s are not a list with rows of %d or more, and its count", ToString(list), ToString(inputs[1]),
                 least_row);
}

std::vector<std::span<const float>> RowsOf(const Tensor& list, const Tensor& count) {
  std::vector<std::span<const float>> rows;
  for (int64_t i = 0; i < std::min<int64_t>(count.values<int32_t>()[0], list.shape()[0]); ++i) {
    rows.push_back(list.values<float>().subspan(i * list.shape()[1], list.shape()[1]));
  }
  return rows;
}

template <class Rows>
void StoreRows(const Rows& rows, Tensor& list) {
  auto next = list.mutable_values<float>().begin();
  for (const auto& row : rows) next = std::ranges::copy(row, next).out;
}

// ---- DetPost

// For a softmax, `x` has been through it already.
float Factor(const DetPost& op, DetPost::Part part, float x) {
  const ScoreFactor& factor = part == DetPost::kObjectness ? op.objectness : op.classes;
  if (factor.function == ScoreFunction::kSigmoid) x = 1 / (1 + std::exp(-x));
  if (op.has_two_factors() || factor.power != 1) x = std::clamp(x, 0.0F, 1.0F);
  return factor.power == 1 ? x : std::pow(x, factor.power);
}

std::vector<float> RecordOf(const DetPost& op, Tensors real, size_t head, int64_t cell) {
  const auto read = [&](DetPost::Part part) {
    const DetPost::View view = op.view(head, part);
    std::vector<float> values;
    for (int64_t i = 0; i < op.sizes[part]; ++i) values.push_back(real[view.operand].values<float>()[view.At(cell, i)]);
    return values;
  };
  float score =
      op.sizes[DetPost::kObjectness] > 0 ? Factor(op, DetPost::kObjectness, read(DetPost::kObjectness)[0]) : 1;
  float chosen = 0;
  if (const std::vector<float> classes = read(DetPost::kClasses); !classes.empty()) {
    const auto best = std::max_element(classes.begin() + op.first_class(), classes.end());
    float total = 0;
    for (const float value : classes) total += std::exp(value - *best);
    score *= Factor(op, DetPost::kClasses, op.classes.function == ScoreFunction::kSoftmax ? 1 / total : *best);
    chosen = static_cast<float>(best - classes.begin() - op.first_class());
  }
  std::vector record = {score, chosen, static_cast<float>(head), static_cast<float>(cell)};
  for (const DetPost::Part part : {DetPost::kBox, DetPost::kKeypoints})
    std::ranges::copy(read(part), std::back_inserter(record));
  return record;
}

Status CheckView(const DetPost::View& view, int64_t cells, int64_t values, Types inputs) {
  if (view.operand < int64_t{DetPost::kFirstTensor} || view.operand >= std::ssize(inputs)) {
    return Invalid("a head reads operand %d, which is not one of the tensors", view.operand);
  }
  const TensorType& type = inputs[view.operand];
  if (type.dtype != DType::kFloat32 && type.dtype != DType::kUInt8 && type.dtype != DType::kInt8) {
    return Unsupported("a head is %s, but must be float32, uint8 or int8", Name(type.dtype));
  }
  const auto is_offset = [](int64_t offset) { return offset >= 0 && offset <= kMaxTensorBytes; };
  if (is_offset(view.first) && is_offset(view.cell_stride) && is_offset(view.value_stride) &&
      (values == 0 || view.At(cells - 1, values - 1) < type.element_count())) {
    return OkStatus();
  }
  return Invalid("a head lies outside its tensor, %s", ToString(type));
}

// ---- Boxes

float MeanIndex(std::span<const float> bins) {
  if (bins.size() == 1) return bins[0];
  const float largest = *std::ranges::max_element(bins);
  float total = 0;
  float moment = 0;
  for (size_t i = 0; i < bins.size(); ++i) {
    const float weight = std::exp(bins[i] - largest);
    total += weight;
    moment += weight * static_cast<float>(i);
  }
  return moment / total;
}

}  // namespace

std::string_view Name(ScoreFunction function) {
  return function == ScoreFunction::kNone ? "none" : function == ScoreFunction::kSigmoid ? "sigmoid" : "softmax";
}

DetPost::View DetPost::view(size_t head, Part part) const {
  const int64_t* numbers = &views[(head * kParts + part) * 4];
  return {numbers[0], numbers[1], numbers[2], numbers[3]};
}

void DetPost::set_view(size_t head, Part part, View view) {
  views.resize(cells.size() * kParts * 4);
  std::ranges::copy(std::array{view.operand, view.first, view.cell_stride, view.value_stride},
                    &views[(head * kParts + part) * 4]);
}

std::optional<DetPost::Levels> DetPost::GateLevels(size_t head, Types inputs) const {
  const Part part = gate_part();
  const View gate = view(head, part);
  const TensorType& type = inputs[gate.operand];
  if (type.dtype == DType::kFloat32 || (part == kClasses && classes.function == ScoreFunction::kSoftmax))
    return std::nullopt;
  const Quantization encoding = type.quantization.value_or(Quantization::PerTensor(1, 0));
  const AxisSplit split = encoding.per_axis() ? SplitAtAxis(type.shape, encoding.axis) : AxisSplit{1, 1, 1};
  const auto encoding_at = [&](int64_t cell, int64_t value) {
    const int64_t channel = gate.At(cell, value) / split.inner % split.size;
    return std::pair(encoding.scales[channel], encoding.zero_points[channel]);
  };
  const int64_t first = part == kClasses ? first_class() : 0;
  for (int64_t cell = 0; split.size > 1 && cell < cells[head]; ++cell) {
    for (int64_t value = first; value < sizes[part]; ++value) {
      if (encoding_at(cell, value) != encoding_at(0, first)) return std::nullopt;
    }
  }
  return Levels{encoding_at(0, first).first, encoding_at(0, first).second, type.dtype == DType::kInt8 ? INT8_MIN : 0};
}

int32_t DetPost::LeastPassingLevel(const Levels& levels, float threshold) const {
  int32_t level = levels.lowest;
  while (level < levels.end() && !(Factor(*this, gate_part(), levels.Real(level)) >= threshold)) ++level;
  return level;
}

StatusOr<std::vector<TensorType>> DetPost::InferTypes(Types inputs) const {
  const auto within = [](int64_t least, int64_t most) { return [=](int64_t n) { return n >= least && n <= most; }; };
  if (sizes.size() != kParts || !std::ranges::all_of(sizes, within(0, kMaxIndex)) || sizes[kObjectness] > 1 ||
      sizes[kObjectness] + sizes[kClasses] == 0 || (background && sizes[kClasses] < 2)) {
    return Invalid("a cell must have one objectness, or a class beside the background, or both");
  }
  if (objectness.function == ScoreFunction::kSoftmax) return Invalid("the objectness is one value, and has no softmax");
  for (const float power : {objectness.power, classes.power}) {
    if (!(power > 0 && std::isfinite(power))) return Invalid("a score's power must be above 0, not %g", power);
  }
  if (!within(1, kMaxCapacity)(capacity)) return Invalid("the capacity must be from 1 to %d", kMaxCapacity);
  if (cells.empty() || !std::ranges::all_of(cells, within(1, kMaxIndex)) || views.size() != cells.size() * kParts * 4) {
    return Invalid("there must be heads, each with from 1 to %d cells and a view of each part", kMaxIndex);
  }
  if (inputs.size() <= kFirstTensor || inputs.size() > kFirstTensor + kMaxTensors ||
      inputs[0] != TensorType{DType::kFloat32, {1}} || inputs[1] != Integers(std::ssize(cells))) {
    return Invalid("the operands must be float32[1], int32[%d] and up to %d tensors", cells.size(), kMaxTensors);
  }
  for (size_t head = 0; head < cells.size(); ++head) {
    for (const Part part : {kBox, kKeypoints, kObjectness, kClasses})
      KILN_RETURN_IF_ERROR(CheckView(view(head, part), cells[head], sizes[part], inputs));
  }
  const TensorType records{DType::kFloat32, {capacity, kRecordHeader + sizes[kBox] + sizes[kKeypoints]}};
  return std::vector{records, Integers(1), Integers(1), inputs[1]};
}

void DetPost::Evaluate(Tensors inputs, std::span<Tensor> results) const {
  std::vector<TensorType> types;
  std::vector<Tensor> real;
  std::ranges::transform(inputs, std::back_inserter(types), &Tensor::type);
  std::ranges::transform(inputs, std::back_inserter(real), AsFloats);

  std::vector<std::vector<float>> records;
  for (size_t head = 0; head < cells.size(); ++head) {
    const std::optional<Levels> levels = GateLevels(head, types);
    float threshold = inputs[0].values<float>()[0];
    if (const int32_t given = inputs[1].values<int32_t>()[head]; levels && given >= levels->lowest) {
      threshold = given < levels->end() ? Factor(*this, gate_part(), levels->Real(given)) : NAN;
    }
    results[3].mutable_values<int32_t>()[head] = levels ? LeastPassingLevel(*levels, threshold) : kNoLevel;
    for (int64_t cell = 0; cell < cells[head]; ++cell) {
      if (std::vector<float> record = RecordOf(*this, real, head, cell); record[0] >= threshold)
        records.push_back(std::move(record));
    }
  }
  std::ranges::stable_sort(records, std::greater(), [](const std::vector<float>& record) { return record[0]; });
  results[2].mutable_values<int32_t>()[0] = std::ssize(records) > capacity ? 1 : 0;
  records.resize(std::min<int64_t>(std::ssize(records), capacity));
  StoreRows(records, results[0]);
  results[1].mutable_values<int32_t>()[0] = Narrow(std::ssize(records));
}

StatusOr<TensorType> DecodeBoxes::InferType(Types inputs) const {
  for (const std::string& text : {first, second, keypoint})
    KILN_RETURN_IF_ERROR(WithContext(Formula::Parse(text).status(), "formula " + Quoted(text)));
  if (bins < 1 || bins > kMaxIndex || keypoint_size < 2 || keypoint_size > kMaxIndex) {
    return Invalid("a box's value needs at least one bin, and a keypoint at least two values");
  }
  const auto is_finite = [](const std::vector<float>& numbers) {
    return std::ranges::all_of(numbers, [](float x) { return std::isfinite(x); });
  };
  bool sound = !heads.empty() && heads.size() % kHeadNumbers == 0 && is_finite(heads);
  for (const std::vector<float>& pair : {input, scale, offset}) sound &= pair.size() == 2 && is_finite(pair);
  for (size_t i = 0; i < heads.size(); i += kHeadNumbers) sound &= heads[i] >= 1 && heads[i] <= kMaxIndex;
  if (!sound) return Invalid("the grids, anchors or sizes are incomplete or out of range");
  KILN_RETURN_IF_ERROR(ExpectList(inputs, DetPost::kRecordHeader + 4 * bins));
  const int64_t keypoint_values = inputs[0].shape[1] - DetPost::kRecordHeader - 4 * bins;
  if (keypoint_values % keypoint_size != 0) return Invalid("a record ends in part of a keypoint");
  return TensorType{DType::kFloat32, {inputs[0].shape[0], kRowHeader + keypoint_values}};
}

Status DecodeBoxes::Evaluate(Tensors inputs, Tensor& result) const {
  KILN_ASSIGN_OR_RETURN(const Formula first_formula, Formula::Parse(first));
  KILN_ASSIGN_OR_RETURN(const Formula second_formula, Formula::Parse(second));
  KILN_ASSIGN_OR_RETURN(const Formula keypoint_formula, Formula::Parse(keypoint));
  std::vector<std::vector<float>> rows;
  for (const std::span<const float> record : RowsOf(inputs[0], inputs[1])) {
    if (!(record[2] >= 0 && record[2] < static_cast<float>(head_count()))) return Invalid("a record has no head");
    const float* head = &heads[static_cast<size_t>(record[2]) * kHeadNumbers];
    const float column = std::fmod(record[3], head[0]);
    const std::array cell = {column, (record[3] - column) / head[0]};
    const std::span<const float> values = record.subspan(DetPost::kRecordHeader);
    const std::span<const float> points = values.subspan(4 * bins);

    std::vector<float>& row = rows.emplace_back(std::vector<float>{0, 0, 0, 0, record[0], record[1]});
    for (const float value : points) row.push_back(keypoint_logits ? 1 / (1 + std::exp(-value)) : value);
    for (const size_t axis : {0, 1}) {
      const auto apply = [&](const Formula& formula, float t) {
        return formula.Evaluate({t, cell[axis], head[2], head[3 + axis], head[axis], input[axis]});
      };
      const auto in_frame = [&](float position) { return position * scale[axis] + offset[axis]; };
      const size_t place = y_first ? 1 - axis : axis;
      const float a = apply(first_formula, MeanIndex(values.subspan(place * bins, bins)));
      const float b = apply(second_formula, MeanIndex(values.subspan((2 + place) * bins, bins)));
      row[axis] = in_frame(corners ? a : a - b / 2);
      row[2 + axis] = in_frame(corners ? b : a + b / 2);
      for (size_t i = 0; i < points.size(); i += keypoint_size)
        row[kRowHeader + i + axis] = in_frame(apply(keypoint_formula, points[i + place]));
    }
  }
  StoreRows(rows, result);
  return OkStatus();
}

StatusOr<std::vector<TensorType>> SuppressBoxes::InferTypes(Types inputs) const {
  if (!(iou_threshold >= 0 && iou_threshold <= 1)) return Invalid("the IoU threshold must be from 0 to 1");
  KILN_RETURN_IF_ERROR(ExpectList(inputs, DecodeBoxes::kRowHeader));
  return std::vector(inputs.begin(), inputs.end());
}

void SuppressBoxes::Evaluate(Tensors inputs, std::span<Tensor> results) const {
  std::vector<std::span<const float>> kept;
  for (const std::span<const float> box : RowsOf(inputs[0], inputs[1])) {
    const auto drops_it = [&](std::span<const float> other) {
      return (!per_class || other[5] == box[5]) && BoxesOverlap(other, box, iou_threshold);
    };
    const bool finite = std::ranges::all_of(box.first(4), [](float x) { return std::isfinite(x); });
    if (finite && std::ranges::none_of(kept, drops_it)) kept.push_back(box);
  }
  StoreRows(kept, results[0]);
  results[1].mutable_values<int32_t>()[0] = Narrow(std::ssize(kept));
}

}  // namespace kiln
