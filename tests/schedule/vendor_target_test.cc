// An accelerator defined outside the library, through the public headers alone. It has a small memory of its own and
// one op, and leaves everything else to the CPU target.
#include <kiln/ir/evaluate.h>
#include <kiln/runtime/executor.h>
#include <kiln/runtime/kiln_file.h>

#include "support.h"

namespace kiln::test {
namespace {

constexpr DeviceId kNpu = {"toy", "npu"};
constexpr Unary kNeg{Unary::Kind::kNeg};

KILN_REGISTER(Target{
    .name = kNpu.target,
    .devices = {{kNpu.name, "sram"}},
    .fallback = "cpu",
    .memories = {{}, {.name = "sram", .capacity = 1024}},
    .formats = {{"toy", ".toy", [](const Plan& plan, const TargetSettings&) { return WriteKilnFile(plan); }}},
});

KILN_REGISTER_CONVERTER(kNpu, Converter<Unary>{
                                  .limits = {{"the function is neg",
                                              [](NodeRef<Unary> unary) { return unary->kind == kNeg.kind; }}},
                                  .input_memory = {"sram"},
                                  .convert =
                                      [](NodeRef<Unary> unary) {
                                        return Layer{.kernel = "neg", .inputs = {unary.input()}, .scratch_bytes = 2048};
                                      },
                              });
KILN_REGISTER_CONVERTER(kNpu, Converter<Copy>{.convert = [](NodeRef<Copy> copy) {
                          return Layer{.kernel = "dma", .inputs = {copy.input()}};
                        }});

// It works through its scratch and fills all of it, so any overlap with a live tensor would show.
KILN_REGISTER(Executor{kNpu.name, [](const Step& step, const LoadOptions&) -> StepFunction {
                         return [step](const StepBuffers& buffers) {
                           const int64_t bytes = step.inputs[0].bytes;
                           const uint8_t* source = buffers.inputs[0];
                           if (step.kernel == "neg") {
                             std::fill_n(buffers.scratch, step.scratch.bytes, 0xFF);
                             for (int64_t i = 0; i < bytes; ++i)
                               buffers.scratch[i] = source[i] ^ (i % 4 == 3 ? 0x80 : 0);
                             source = buffers.scratch;
                           }
                           std::copy_n(source, bytes, buffers.outputs[0]);
                           return OkStatus();
                         };
                       }});

struct Exotic {
  static constexpr OpInfo kInfo = {.name = "exotic"};
  static StatusOr<TensorType> InferType(Types inputs) { return inputs[0]; }
  static void Evaluate(Tensors inputs, Tensor& result) { result = inputs[0]; }
};

}  // namespace

TEST_CASE("a vendor's target falls back on the CPU, with copies between the memories") {
  TestGraph g;
  Value* conv = g.Conv(g.In({1, 2, 4, 4}), 3, Same(3));
  Value* negated = g.Add(kNeg, {g.Add(kNeg, {g.Add(kNeg, {conv})})});
  g.Out(g.Sum(g.Add(Unary{Unary::Kind::kAbs}, {negated}, "abs"), g.Sum(negated, conv)));

  const Artifact artifact = Must(Compile(g.graph.Clone(), {.target = "toy"}));
  CHECK(StepsOf(artifact.info) ==
        "cpu:conv2d npu:copy npu:unary npu:unary npu:unary npu:copy cpu:unary cpu:binary cpu:binary "
        "cpu:transpose");
  CHECK(artifact.info.steps[6].notes == std::vector<std::string>{"the npu requires that the function is neg"});
  CHECK(artifact.info.memory[1] == MemoryUse{"sram", 384, 384});

  const std::vector<Tensor> inputs = RandomInputs(g.graph);
  ExpectClose(RunFile(artifact.bytes, inputs), Must(Evaluate(g.graph, inputs)), 1e-5);
}

TEST_CASE("a memory that overflows is named, with the bytes needed and the node") {
  TestGraph g;
  g.Out(g.Add(kNeg, {g.In({192})}, "large"));
  ExpectError(Compile(std::move(g.graph), {.target = "toy"}), {"1536 bytes of sram memory", "has 1024", "'large'"});
}

TEST_CASE("one run lists every node that no device takes, with each device's reason") {
  TestGraph g;
  Value* bytes = Must(g.graph.AddInput("bytes", {DType::kUInt8, {2}}));
  g.Out(g.Add(Exotic{}, {bytes}, "odd"));
  g.Out(g.Add(Exotic{}, {g.In({2})}, "other"));
  ExpectError(Compile(std::move(g.graph), {.target = "toy"}),
              {"node 'other' (exotic)", "node 'odd' (exotic): the npu has no exotic; the cpu has no exotic"});
}

}  // namespace kiln::test
