// The compiler's side: what Ember is, which nodes it takes, and the command for each.
#include <cmath>

#include <kiln/ir/converter.h>
#include <kiln/ir/ops.h>
#include <kiln/ir/rewrite.h>
#include <kiln/ir/target.h>
#include <kiln/runtime/kiln_file.h>

#include "ember.h"

namespace ember {
namespace {

using kiln::Converter;
using kiln::Copy;
using kiln::Dense;
using kiln::Layer;
using kiln::NodeRef;
using kiln::Pool2D;
using kiln::Reduce;
using kiln::Unary;

constexpr kiln::DeviceId kEmber = {.target = kTarget, .name = kDevice};

// A max pool whose one window covers the map is a reduction, which Ember has.
kiln::Match WholeMapPoolToReduce(NodeRef<Pool2D> pool, kiln::Rewriter& rewriter) {
  const kiln::Shape& map = pool.input()->shape();
  if (pool->kind != Pool2D::Kind::kMax) return kiln::NoMatch("not a maximum");
  const kiln::Window& window = pool->window;
  const auto covers = [](const kiln::WindowAxis& axis, int64_t size) {
    return axis.OutputSize(size) == 1 && axis.dilation == 1 && axis.size - axis.pad_before >= size;
  };
  if (!covers(window.y, map[2]) || !covers(window.x, map[3])) return kiln::NoMatch("not one window over the map");
  return rewriter.Replace(pool, rewriter.Add(Reduce{Reduce::Kind::kMax, {2, 3}}, {pool.input()}));
}

void AddPasses(kiln::Stage stage, const kiln::TargetSettings& /*settings*/, kiln::PassManager& passes) {
  if (stage == kiln::Stage::kOptimized) passes.Add(kiln::RewritePass("ember-pools", {WholeMapPoolToReduce}));
}

// Ember's own op: a dense layer, and perhaps its tanh, as one command.
struct FusedDense {
  static constexpr kiln::OpInfo kInfo = {.name = "ember.dense", .inputs = 3, .has_weights = true};
  Dense dense;
  bool has_tanh = false;
  static constexpr auto Fields() {
    return std::tuple{kiln::Field{"dense", &FusedDense::dense}, kiln::Field{"has_tanh", &FusedDense::has_tanh}};
  }

  kiln::StatusOr<kiln::TensorType> InferType(kiln::Types inputs) const { return dense.InferType(inputs); }
  int64_t Macs(kiln::Types inputs, const kiln::TensorType& result) const { return dense.Macs(inputs, result); }
  void Evaluate(kiln::Tensors inputs, kiln::Tensor& result) const {
    dense.Evaluate(inputs, result);
    for (float& value : result.mutable_values<float>()) value = has_tanh ? std::tanh(value) : value;
  }
};

// A region is dense layers and tanhs that are connected. Kiln erases what this leaves without a reader.
kiln::Status CompileRegion(kiln::Graph& graph, const kiln::Region& region, const kiln::TargetSettings& /*settings*/) {
  for (kiln::Node* node : region.nodes) {
    const NodeRef<Dense> dense(*node);
    if (!dense) continue;
    const kiln::Node& reader = *dense.result()->uses().front().node;
    const bool has_tanh = reader.is<Unary>() && reader.device == kDevice;
    KILN_ASSIGN_OR_RETURN(kiln::Value* fused,
                          kiln::Rewriter(graph, dense).Rebuild(dense, FusedDense{*dense, has_tanh}, node->inputs()));
    graph.ReplaceAllUses(has_tanh ? reader.result() : dense.result(), fused);
  }
  return kiln::OkStatus();
}

KILN_REGISTER(kiln::Target{
    .name = kEmber.target,
    .summary = "An imaginary accelerator, beside a CPU",
    .devices = {{.name = kDevice, .memory = kMemory, .compile_region = CompileRegion}},
    .fallback = "cpu",
    .memories = {{}, {.name = kMemory, .capacity = kMemoryBytes}},
    .formats = {{.name = "ember",
                 .suffix = ".ember",
                 .write = [](const kiln::Plan& plan,
                             const kiln::TargetSettings&) { return kiln::WriteKilnFile(plan); }}},
    .add_passes = AddPasses,
});

bool IsFloat(const kiln::Value* value) { return value->type().dtype == kiln::DType::kFloat32; }

// These two converters only say what Ember takes. Having no `convert`, they leave their nodes to CompileRegion.
KILN_REGISTER_CONVERTER(
    kEmber, Converter<Dense>{
                .limits = {{kiln::kConstantWeights, kiln::HasConstantWeights},
                           {"the batch is 1", [](NodeRef<Dense> dense) { return dense.input()->shape()[0] == 1; }},
                           {"the values are floats",
                            [](NodeRef<Dense> dense) { return IsFloat(dense.input()) && IsFloat(dense.result()); }}},
            });

bool AloneReadsDense(NodeRef<Unary> unary) {
  const NodeRef<Dense> dense = kiln::FusibleProducer<Dense>(unary.input());
  return dense && dense.node().device == kDevice && IsFloat(unary.result());
}

KILN_REGISTER_CONVERTER(
    kEmber,
    Converter<Unary>{
        .limits = {{"it is a tanh", [](NodeRef<Unary> unary) { return unary->kind == Unary::Kind::kTanh; }},
                   {"fusion is on", [](NodeRef<Unary>, const kiln::TargetSettings& settings) { return settings.fuse; }},
                   {"it alone reads a dense layer on Ember, and gives floats", AloneReadsDense}},
    });

Layer ConvertDense(NodeRef<FusedDense> dense) {
  const kiln::Shape& weights = dense.weights()->shape();
  const DenseCommand command = {.depth = static_cast<uint32_t>(weights[1]),
                                .outputs = static_cast<uint32_t>(weights[0]),
                                .min = dense->dense.clamp.min,
                                .max = dense->dense.clamp.max};
  return {.kernel = dense->has_tanh ? "dense_tanh" : "dense",
          .arguments = kiln::ToBytes(command),
          .inputs = {dense.input(), kiln::Dequantize(*dense.weights()->constant()),
                     kiln::Dequantize(*dense.bias()->constant())}};
}

KILN_REGISTER_CONVERTER(kEmber, Converter<FusedDense>{.input_memory = {kMemory}, .convert = ConvertDense});

Layer ConvertReduce(NodeRef<Reduce> reduce) {
  const kiln::Shape& map = reduce.input()->shape();
  const PeakCommand command = {.rows = static_cast<uint32_t>(map[0] * map[1]),
                               .length = static_cast<uint32_t>(map[2] * map[3])};
  return {.kernel = "peak", .arguments = kiln::ToBytes(command), .inputs = {reduce.input()}};
}

KILN_REGISTER_CONVERTER(
    kEmber,
    Converter<Reduce>{
        .limits = {{"it takes the maximum", [](NodeRef<Reduce> reduce) { return reduce->kind == Reduce::Kind::kMax; }},
                   {"it is over a map's height and width",
                    [](NodeRef<Reduce> reduce) {
                      return reduce.input()->shape().size() == 4 && reduce->axes == kiln::Shape{2, 3};
                    }},
                   {"the values are floats",
                    [](NodeRef<Reduce> reduce) { return IsFloat(reduce.input()) && IsFloat(reduce.result()); }}},
        .input_memory = {kMemory},
        .convert = ConvertReduce,
    });

// Kiln inserts a Copy wherever a value passes between the two memories.
KILN_REGISTER_CONVERTER(
    kEmber, Converter<Copy>{
                .convert = [](NodeRef<Copy> copy) { return Layer{.kernel = "dma", .inputs = {copy.input()}}; },
            });

}  // namespace
}  // namespace ember
