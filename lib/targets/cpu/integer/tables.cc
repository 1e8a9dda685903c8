// Lookup tables for functions of one byte, and fixed-point conversions.
#include <bit>
#include <cmath>
#include <numeric>

#include "kernels/definitions/fixed_point_convert.h"
#include "kernels/definitions/look_up.h"
#include "kernels/definitions/look_up_along_axis.h"
#include "kernels/definitions/quantize_by_search.h"
#include "targets/cpu/integer/functions.h"
#include "targets/cpu/integer/integer.h"
#include "targets/cpu/integer/multipliers.h"

namespace kiln::cpu {
namespace {

bool IsUnsignedBytes(const TensorType& type) { return IsBytes(type) && type.dtype == DType::kUInt8; }

// Replaces each uint8 with an entry of the table for its index along `axis`, or of the only one.
struct Table {
  static constexpr OpInfo kInfo = {.name = "cpu.table", .sees_stored_values = true};
  Tensor entries;  // [tables, 256], stored as the result is.
  int64_t axis = 0;
  static constexpr auto Fields() { return std::tuple{Field{"entries", &Table::entries}, Field{"axis", &Table::axis}}; }

  int64_t count() const { return entries.shape()[0]; }
  AxisSplit Split(const Shape& shape) const {
    return count() > 1 ? SplitAtAxis(shape, axis) : AxisSplit{1, 1, ElementCount(shape)};
  }

  StatusOr<TensorType> InferType(Types inputs) const {
    const TensorType& type = entries.type();
    if (inputs[0].dtype != DType::kUInt8 || type.rank() != 2 || type.shape[0] < 1 || type.shape[1] != 256 ||
        !(IsUnsignedBytes(type) || type.dtype == DType::kFloat32)) {
      return Invalid("it takes uint8, and tables of 256 bytes or floats");
    }
    if (count() > 1) KILN_RETURN_IF_ERROR(ExpectAxis(inputs[0], axis));
    if (Split(inputs[0].shape).size != count()) return Invalid("it needs a table for each index of axis %d", axis);
    return type.WithShape(inputs[0].shape);
  }
  void Evaluate(Tensors inputs, Tensor& result) const {
    const int64_t size = SizeOf(entries.dtype()), inner = Split(result.shape()).inner;
    for (int64_t i = 0; i < result.size(); ++i) {
      const int64_t entry = i / inner % count() * 256 + inputs[0].bytes()[i];
      std::copy_n(&entries.bytes()[entry * size], size, &result.mutable_bytes()[i * size]);
    }
  }
};

// An identity table becomes a view.
Layer LookUpLayer(const Node& node, const Tensor& table) {
  if (std::ranges::equal(table.bytes(), EveryByte(node.input()->type()).bytes()))
    return {.inputs = {node.input()}, .sharing = Sharing::kView};
  return LayerOf(kernels::LookUp{CountOf(node)}, {node.input(), table});
}

StatusOr<Layer> ConvertTable(NodeRef<Table> table) {
  const int64_t size = SizeOf(table->entries.dtype());
  if (size == 1 && table->count() == 1) return LookUpLayer(table, table->entries);
  const auto [outer, count, inner] = table->Split(table.input()->shape());
  return LayerOf(kernels::LookUpAlongAxis{{Narrow(outer), Narrow(count), Narrow(inner)}, Narrow(size)},
                 {table.input(), table->entries});
}

// ---- Patterns

// top_indices(dequantize(q)) => top_indices(q), since the order is the same.
Match RankBytes(NodeRef<TopIndices> top, Rewriter& rewriter) {
  const NodeRef<Convert> real = Producer<Convert>(top.input());
  if (!real || real->dtype != DType::kFloat32 || !real.input()->type().has_one_scale() ||
      top.input()->type().quantization)
    return NoMatch("the operand is not dequantised");
  return rewriter.Replace(top, rewriter.Rebuild(top, *top, {real.input()}));
}

// dequantize(q) => table(q)
Match StartTable(NodeRef<Convert> convert, Rewriter& rewriter) {
  const TensorType& from = convert.input()->type();
  if (!IsUnsignedBytes(from) || convert.result()->type().dtype != DType::kFloat32)
    return NoMatch("not from bytes to floats");
  return rewriter.Replace(convert, rewriter.Rebuild(convert, Table{Dequantize(EveryByte(from))}, {convert.input()}));
}

// Floats as `type` stores them.
Tensor StoredAs(const Tensor& real, const TensorType& type) {
  if (!type.quantization) return real;
  Tensor bytes(type.WithShape(real.shape()));
  std::ranges::transform(real.values<float>(), bytes.mutable_bytes().begin(),
                         [&](float x) { return static_cast<uint8_t>(StoredValue(x, type)); });
  return bytes;
}

// op(table(q), table(q) or a scalar) => table(q)
Match ExtendTable(Node& node, Rewriter& rewriter) {
  if (!node.op().info().elementwise) return NoMatch("not elementwise");
  const TensorType& type = node.result()->type();
  if (type.dtype != DType::kFloat32 && !IsUnsignedBytes(type)) return NoMatch("no table holds the result");
  NodeRef<Table> first;
  std::vector<Tensor> operands;
  for (const Value* input : node.inputs()) {
    const NodeRef<Table> table = Producer<Table>(input);
    if (const Tensor* constant = input->constant();
        constant != nullptr && constant->size() == 1 && !constant->type().quantization) {
      operands.push_back(constant->ViewAs(constant->type().WithShape({1, 1})));
      continue;
    }
    if (!first) first = table;
    if (!table || input->type().dtype != DType::kFloat32 || table.input() != first.input() ||
        table->count() != first->count() || table->axis != first->axis) {
      return NoMatch("an operand is no function of the same byte");
    }
    operands.push_back(table->entries);
  }
  if (!first) return NoMatch("it is constant");
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> real, node.op().Evaluate(operands, {&first->entries.type(), 1}));
  return rewriter.Replace(node, rewriter.Rebuild(node, Table{StoredAs(real[0], type), first->axis}, {first.input()}));
}

// normalize(table(q)) => a table for each colour, or one if they are alike.
Match TabulateNormalize(NodeRef<Normalize> normalize, Rewriter& rewriter) {
  constexpr size_t kMostColours = 4;
  const NodeRef<Table> table = Producer<Table>(normalize.input());
  if (!table || table->count() > 1 || normalize->mean.size() > kMostColours)
    return NoMatch("not a few channels of bytes");
  Normalize rows{0, normalize->mean, normalize->deviation};
  const auto is_even = [](const std::vector<float>& list) { return std::ranges::min(list) == std::ranges::max(list); };
  if (is_even(rows.mean) && is_even(rows.deviation)) rows = {0, {rows.mean[0]}, {rows.deviation[0]}};
  const Tensor pixels = ReadStrided(Dequantize(table->entries), {std::ssize(rows.mean), 256}, {0, 1});
  Tensor entries(pixels.type());
  rows.Evaluate({&pixels, 1}, entries);
  return rewriter.Replace(normalize, rewriter.Rebuild(normalize, Table{entries, normalize->axis}, {table.input()}));
}

// ---- Converters

// The table of kernels::QuantizeBySearch.
Tensor Thresholds(const TensorType& type) {
  using kernels::QuantizeBySearch;
  const auto key_of = [](float x) { return QuantizeBySearch::KeyOf(std::bit_cast<int32_t>(x)); };
  std::vector<int32_t> keys;
  for (int32_t byte = 0; byte <= UINT8_MAX; ++byte) {
    int32_t low = key_of(-INFINITY), high = key_of(INFINITY);
    while (low < high) {
      const int32_t middle = std::midpoint(low, high);
      const bool reaches = StoredValue(std::bit_cast<float>(QuantizeBySearch::KeyOf(middle)), type) >= byte;
      std::tie(low, high) = reaches ? std::pair(low, middle) : std::pair(middle + 1, high);
    }
    keys.push_back(low);
  }
  return Vector(keys);
}

StatusOr<Layer> QuantizingLayer(NodeRef<Convert> convert) {
  const TensorType &from = convert.input()->type(), &to = convert.result()->type();
  if (from.dtype == DType::kFloat32 && IsUnsignedBytes(to))
    return LayerOf(kernels::QuantizeBySearch{CountOf(convert), ZeroOf(to)}, {convert.input(), Thresholds(to)});
  if (IsUnsignedBytes(from) && IsUnsignedBytes(to)) return LookUpLayer(convert, ClampTable({}, from, to));
  if (!RequantizesInFixedPoint(convert)) return RegisteredFor(Convert::kInfo.name).convert(convert);
  return LayerOf(kernels::FixedPointConvert{CountOf(convert), ElementOf(from), ElementOf(to), ZeroOf(from),
                                            Rescaling(from, to), RangeOf(to)},
                 {convert.input()});
}

StatusOr<Layer> ActivationLayer(NodeRef<Unary> unary) {
  const std::optional<Tensor> table = ActivationTable(unary->kind, unary.input()->type(), unary.result()->type());
  return table ? LookUpLayer(unary, *table) : RegisteredFor(Unary::kInfo.name).convert(unary);
}

StatusOr<Layer> ClampLayer(NodeRef<Clamp> clamp) {
  return LookUpLayer(clamp, ClampTable(clamp->range, clamp.input()->type(), clamp.result()->type()));
}

}  // namespace

bool RequantizesInFixedPoint(const Node& node) {
  const auto suits = [](const TensorType& type) {
    return type.has_one_scale() && kernels::IsStoredInteger(ElementOf(type)) &&
           kernels::Within(INT16_MIN, INT16_MAX, ZeroOf(type));
  };
  return node.is<Convert>() && suits(node.input()->type()) && suits(node.result()->type());
}

Match TabulateLeakyRelu(NodeRef<Binary> leaky, Rewriter& rewriter) {
  const Tensor* slope = leaky.input(1)->constant();
  if (leaky->kind != Binary::Kind::kPRelu || !leaky->clamp.is_everything() || slope == nullptr || slope->size() != 1 ||
      slope->dtype() != DType::kFloat32 || !std::isfinite(slope->values<float>()[0])) {
    return NoMatch("not a leaky ReLU");
  }
  if (!IsBytes(leaky.input()->type()) || !IsBytes(leaky.result()->type())) return NoMatch("its maps are not bytes");
  const TensorType from = AsUnsigned(leaky.input()->type()), to = AsUnsigned(leaky.result()->type());
  const Table table{LeakyReluTable(slope->values<float>()[0], from, to).ViewAs(to.WithShape({1, 256}))};
  return rewriter.Replace(leaky, rewriter.Rebuild(leaky, table, {rewriter.StoreAs(leaky.input(), from)}));
}

Pass TabulateFunctions() {
  const Pass rank = RewritePass("cpu-rank-bytes", {RankBytes});
  const Pass tabulate = RewritePass("cpu-tabulate-functions", {StartTable, ExtendTable, TabulateNormalize});
  return {tabulate.name, [=](Graph& graph) { return PassManager().Add(rank).Add(tabulate).Run(graph); }};
}

Converters TableConverters() {
  return {MakeRegisteredConverter(kCpu, Converter<Table>{.convert = ConvertTable}),
          WithIntegerForm<Convert>(QuantizingLayer), WithIntegerForm<Unary>(ActivationLayer),
          WithIntegerForm<Clamp>(ClampLayer)};
}

}  // namespace kiln::cpu
