// A vendor's device that compiles regions, has an option and keeps something for each session. It negates values, and
// is called "npu" as the toy target's device is.
#include <kiln/ir/evaluate.h>
#include <kiln/runtime/executor.h>
#include <kiln/runtime/kiln_file.h>

#include "support.h"

namespace kiln::test {
namespace {

constexpr DeviceId kLoom = {"loom", "npu"};

struct LoomOptions {
  int64_t largest = 1024;
};
const std::vector<Option<LoomOptions>> kLoomOptions = {
    {"loom-largest", option_values::ByteCount("SIZE"), &LoomOptions::largest, "The largest tensor"}};

struct Negations {
  static constexpr OpInfo kInfo = {.name = "loom.negations"};
  int64_t count = 0;
  static constexpr auto Fields() { return std::tuple{Field{"count", &Negations::count}}; }
  static StatusOr<TensorType> InferType(Types inputs) { return inputs[0]; }
  void Evaluate(Tensors inputs, Tensor& result) const {
    std::ranges::transform(inputs[0].values<float>(), result.mutable_values<float>().begin(),
                           [&](float x) { return count % 2 == 0 ? x : -x; });
  }
};

Status CompileChain(Graph& graph, const Region& region, const TargetSettings& /*settings*/) {
  Node& last = *region.nodes.back();
  KILN_ASSIGN_OR_RETURN(Value* whole,
                        Rewriter(graph, last).Rebuild(last, Negations{std::ssize(region.nodes)}, region.Inputs()));
  graph.ReplaceAllUses(last.result(), whole);
  return OkStatus();
}

KILN_REGISTER(Target{
    .name = kLoom.target,
    .devices = {{.name = kLoom.name, .compile_region = CompileChain}},
    .fallback = "cpu",
    .formats = {{"loom", ".loom", [](const Plan& plan, const TargetSettings&) { return WriteKilnFile(plan); }}},
    .options = InfoOf(kLoomOptions),
});

bool IsSmallEnough(NodeRef<Unary> unary, const TargetSettings& settings) {
  return unary.input()->type().byte_size() <= Must(ReadOptions(kLoomOptions, settings.options)).largest;
}

KILN_REGISTER_CONVERTER(kLoom,
                        Converter<Unary>{
                            .limits = {{"the function is neg",
                                        [](NodeRef<Unary> unary) { return unary->kind == Unary::Kind::kNeg; }},
                                       {"the tensor is small enough", IsSmallEnough}},
                            .pays = [](NodeRef<Unary> unary, const Machine&,
                                       const TargetSettings&) { return unary.input()->type().element_count() > 4; },
                        });
KILN_REGISTER_CONVERTER(kLoom, Converter<Negations>{.convert = [](NodeRef<Negations> chain) {
                          return Layer{.kernel = chain->count % 2 == 0 ? "even" : "odd", .inputs = {chain.input()}};
                        }});

// What has happened, in order.
std::vector<std::string> loom_events;

struct LoomSession final : DeviceSession {
  ~LoomSession() override { loom_events.push_back(Formatted("ended after %d", runs)); }
  int runs = 0;
};

struct LoomDevice final : OpenDevice {
  ~LoomDevice() override { loom_events.emplace_back("closed"); }

  StatusOr<StepFunction> Prepare(const Step& step, std::span<const ByteView> /*constants*/) override {
    return [step](const StepBuffers& buffers) {
      ++dynamic_cast<LoomSession&>(*buffers.session).runs;
      for (int64_t i = 0; i < step.inputs[0].bytes; ++i)
        buffers.outputs[0][i] = buffers.inputs[0][i] ^ (step.kernel == "odd" && i % 4 == 3 ? 0x80 : 0);
      return OkStatus();
    };
  }

  StatusOr<std::unique_ptr<DeviceSession>> CreateSession(std::span<const MemoryUse> /*memories*/) const override {
    return std::make_unique<LoomSession>();
  }
};

KILN_REGISTER(Executor{.device = kLoom.name, .target = kLoom.target, .open = [](const LoadOptions&) {
                         loom_events.emplace_back("opened");
                         return std::make_unique<LoomDevice>();
                       }});

// Three negations, an exp, and two more.
Graph TwoChains(int64_t size) {
  TestGraph g;
  Value* x = g.In({size});
  for (int i = 0; i < 6; ++i) x = g.Add(Unary{i == 3 ? Unary::Kind::kExp : Unary::Kind::kNeg}, {x});
  g.Out(x);
  return std::move(g.graph);
}

}  // namespace

TEST_CASE("a device compiles each region whole, and runs on its own target's executor") {
  const Artifact artifact = Must(Compile(TwoChains(8), {.target = "loom"}));
  REQUIRE(StepsOf(artifact.info) == "npu:negations cpu:unary npu:negations");
  CHECK(artifact.info.steps[0].kernel == "odd");
  CHECK(artifact.info.steps[2].kernel == "even");
  CHECK(Must(Compile(TwoChains(8), {.target = "loom", .no_fusion = true})).info.steps.size() == 6);
  const std::vector<Tensor> inputs = RandomInputs(TwoChains(8));
  ExpectClose(RunFile(artifact.bytes, inputs), Must(Evaluate(TwoChains(8), inputs)), 1e-5);
}

TEST_CASE("a node that a device could run goes elsewhere if that does not pay") {
  const Artifact artifact = Must(Compile(TwoChains(4), {.target = "loom"}));
  CHECK_THAT(StepsOf(artifact.info), !Catch::Contains("npu"));
  CHECK_THAT(Join(artifact.info.steps[0].notes, ""), Catch::Contains("saves more time than copies"));
}

TEST_CASE("a target's option has its type everywhere, and its limits see it") {
  const auto compile = [](const std::string& size) {
    return Must(Compile(TwoChains(512), Options({{"target", "loom"}, {"loom-largest", size}}))).info;
  };
  CHECK(compile("2K").steps[0].device == "npu");
  CHECK(compile("2047").steps[0].notes == std::vector<std::string>{"the npu requires that the tensor is small enough"});
  ExpectError(CompileOptions().Set("loom-largest", "big"), {"--loom-largest takes SIZE", "'big'"});
  ExpectError(Compile(TwoChains(8), {.target = "loom", .target_options = {{"loom-largest", "0"}}}), {"from 1 byte"});
  ExpectError(Compile(TwoChains(8), Options({{"loom-largest", "1K"}})), {"not an option of target cpu"});
}

TEST_CASE("a device is opened once for a program, and outlives each session, which has its own state") {
  const Bytes file = Must(Compile(TwoChains(8), {.target = "loom"})).bytes;
  const std::vector<Tensor> inputs = RandomInputs(TwoChains(8));
  loom_events.clear();
  std::optional<Program> program = Must(Program::Load(file));
  std::optional<Session> first = Must(program->CreateSession()), second = Must(program->CreateSession());
  program.reset();
  for (Session* session : {&*first, &*second, &*second}) Must(session->Run(inputs));
  second.reset();
  first.reset();
  CHECK(loom_events == std::vector<std::string>{"opened", "ended after 4", "ended after 2", "closed"});
}

}  // namespace kiln::test
