// The compiler's side: what Ember is, which nodes it takes, and the command for each.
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

constexpr kiln::DeviceId kEmber = {.target = "ember", .name = kDevice};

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

KILN_REGISTER(kiln::Target{
    .name = kEmber.target,
    .summary = "An imaginary accelerator, beside a CPU",
    .devices = {{.name = kDevice, .memory = kMemory}},
    .fallback = "cpu",
    .memories = {{}, {.name = kMemory, .capacity = 256 << 10}},
    .formats = {{.name = "ember",
                 .suffix = ".ember",
                 .write = [](const kiln::Plan& plan,
                             const kiln::TargetSettings&) { return kiln::WriteKilnFile(plan); }}},
    .add_passes = AddPasses,
});

bool IsFloat(const kiln::Value* value) { return value->type().dtype == kiln::DType::kFloat32; }

Layer ConvertDense(NodeRef<Dense> dense) {
  const kiln::Shape& weights = dense.weights()->shape();
  const DenseCommand command = {.depth = static_cast<uint32_t>(weights[1]),
                                .outputs = static_cast<uint32_t>(weights[0]),
                                .min = dense->clamp.min,
                                .max = dense->clamp.max};
  return {.kernel = "dense",
          .arguments = kiln::ToBytes(command),
          .inputs = {dense.input(), kiln::Dequantize(*dense.weights()->constant()),
                     kiln::Dequantize(*dense.bias()->constant())}};
}

KILN_REGISTER_CONVERTER(
    kEmber, Converter<Dense>{
                .limits = {{kiln::kConstantWeights, kiln::HasConstantWeights},
                           {"the batch is 1", [](NodeRef<Dense> dense) { return dense.input()->shape()[0] == 1; }},
                           {"the values are floats",
                            [](NodeRef<Dense> dense) { return IsFloat(dense.input()) && IsFloat(dense.result()); }}},
                .input_memory = {kMemory},
                .convert = ConvertDense,
            });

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
