// What a session remembers: on the CPU, in generated source, and for the K210, where the caller carries it.

#include "generated_source.h"
#include "kiln/import/import.h"

namespace kiln::test {
namespace {

using Calls = std::vector<std::vector<Tensor>>;

// `next` is what the next run finds in `past`.
void Remember(TestGraph& g, Value* past, Value* next, float initial = 0) {
  g.Out(next);
  const std::vector<float> values(past->type().element_count(), initial);
  Must(g.graph.MakeState(past->producer(), *g.graph.outputs().back(), Floats(past->shape(), values)));
}

// A total that starts at 10.
Graph RunningSum() {
  TestGraph g;
  Value *x = g.In({1, 2}), *past = g.In({1, 2}), *total = g.Sum(past, x);
  Remember(g, past, total, 10);
  g.Out(total);
  return std::move(g.graph);
}

Session SessionOf(const Artifact& artifact, const LoadOptions& options = {}) {
  return Must(Must(Program::Load(Seed(artifact.bytes), options)).CreateSession());
}

float Next(Session& session, float x) {
  return Must(session.Run(std::vector{Floats({1, 2}, {x, x})}))[0].values<float>()[1];
}

StatusOr<Graph> WakeWord(const ImportOptions& options = {
                             .states = {{"history", "next_history"}, {"memory", "next_memory"}}}) {
  return ImportModel(Must(ReadFile(Demo("../wake_word/model.onnx"))), options);
}

Calls WakeWordFrames() {
  const Bytes sound = Must(ReadFile(Demo("../wake_word/clip.pcm")));
  Calls frames;
  for (size_t at = 0; at < sound.size(); at += 640) {
    Tensor frame =
        CastTo(Must(Tensor::FromBytes({DType::kInt16, {1, 320}}, ByteView(sound).subspan(at, 640))), DType::kFloat32);
    for (float& sample : frame.mutable_values<float>()) sample /= 32768;
    frames.push_back({frame});
  }
  return frames;
}

}  // namespace

TEST_CASE("a session's state is kept, saved, restored and reset, in every kind of file") {
  const auto [key, value] = GENERATE(table<std::string, std::string>(
      {{"target", "cpu"}, {"stop-after", "parsed"}, {"stop-after", "adapted"}, {"output-name", "net.kmodel"}}));
  const Artifact artifact = Must(Compile(RunningSum(), Options({{key, value}})));
  const Program program = Must(Program::Load(Seed(artifact.bytes)));
  CHECK(program.info().inputs.size() == 1);
  CHECK(program.info().outputs.size() == 1);
  Session session = Must(program.CreateSession()), other = Must(program.CreateSession());
  CHECK(Next(session, 1) == 11);
  CHECK(Next(session, 2) == 13);
  CHECK(Next(other, 5) == 15);

  Bytes saved(program.info().state_bytes());
  Must(session.SaveState(saved));
  CHECK(std::ranges::equal(saved, Floats({2}, {13, 13}).bytes()));
  Must(other.RestoreState(saved));
  CHECK(Next(other, 1) == 14);
  ExpectError(other.RestoreState(ByteView(saved).first(7)), {"8 bytes"});
  CHECK(Next(other, 1) == 15);
  session.ResetState();
  CHECK(Next(session, 1) == 11);
}

TEST_CASE("sessions on two threads keep separate state") {
  const Program program = Must(Program::Load(Must(Compile(RunningSum())).bytes));
  std::array<float, 2> totals = {1, -2};
  {
    Threads threads;
    for (float& total : totals) {
      threads.Start([&total, x = Floats({1, 2}, {total, total}), session = Must(program.CreateSession())]() mutable {
        for (int run = 0; run < 5000; ++run) total = session.Run({&x, 1})->front().values<float>()[0];
      });
    }
  }
  CHECK(totals == std::array<float, 2>{5010, -9990});
}

TEST_CASE("states that feed each other all get the values of the run before") {
  TestGraph g;
  Value *x = g.In({1, 2}), *a = g.In({1, 2}), *b = g.In({1, 2}), *c = g.In({1, 2});
  Remember(g, a, b, 1);
  Remember(g, b, g.Sum(g.Sum(a, b), x), 1);
  Remember(g, c, a);
  g.Out(c);
  Session session = SessionOf(Must(Compile(std::move(g.graph), Options({{"optimize", GENERATE("speed", "memory")}}))));
  for (const float fibonacci : {0, 1, 1, 2, 3, 5, 8, 13}) CHECK(Next(session, 0) == fibonacci);
}

TEST_CASE("state is updated in place") {
  TestGraph g;
  Value *x = g.In({1, 1}), *past = g.In({1, 1000}), *total = g.Sum(past, x);
  Remember(g, past, total);
  g.Out(g.Add(Reduce{Reduce::Kind::kMax, {1}}, {total}));
  CHECK(Must(Compile(std::move(g.graph))).info.memory[0].bytes < 5000);
}

TEST_CASE("a run that fails leaves the state as it was") {
  TestGraph g;
  Value *index = Must(g.graph.AddInput("index", {DType::kInt64})), *past = g.In({2});
  Value* total = g.Sum(past, g.Const(Floats({2}, {1, 2})));
  Remember(g, past, total);
  g.Out(g.Add(Gather{0}, {total, index}));
  Session session = SessionOf(Must(Compile(std::move(g.graph))));
  const auto run = [&](int64_t at) { return session.Run(std::vector{Tensor::Of<int64_t>({}, {at})}); };
  CHECK(Must(run(1))[0] == Floats({}, {2}));
  CHECK_FALSE(run(2).ok());
  CHECK(Must(run(1))[0] == Floats({}, {4}));
}

TEST_CASE("calibration runs its samples in a row") {
  TestGraph g;
  Value *x = g.In({1, 2}), *past = g.In({1, 2}), *total = g.Sum(past, x);
  Remember(g, past, total);
  g.Out(g.Add(Dense{}, {total, g.Const(Floats({2, 2}, {1, 0, 0, 1})), g.Const(Floats({2}, {0, 0}))}));
  Calls samples;
  for (int i = 0; i < 50; ++i)
    samples.push_back({Floats({1, 2}, {i % 2 == 0 ? 0.25F : -0.5F, i % 2 == 0 ? 0.5F : 1.5F})});
  Session session = SessionOf(Must(Compile(std::move(g.graph), {}, CalibrateOn(samples))));
  float last = 0;
  for (const std::vector<Tensor>& sample : samples) last = Must(session.Run(sample))[0].values<float>()[1];
  CHECK(last == Approx(50).margin(0.5));
}

TEST_CASE("generated source gives the runtime's results over 150 calls, and keeps its state alike") {
  const Graph graph = Must(WakeWord());
  const Calls frames = WakeWordFrames();
  const CompileHooks hooks = GENERATE(false, true) ? CalibrateOn(frames) : CompileHooks{};
  const Artifact artifact = Must(Compile(graph.Clone(), {}, hooks));
  Session session = SessionOf(artifact, {"portable"});
  GeneratedSource source(graph, {}, hooks);
  Calls scores;
  for (const std::vector<Tensor>& frame : frames) {
    scores.push_back(source.Run(frame));
    ExpectClose(scores.back(), Must(session.Run(frame)), 1e-5);
  }

  Bytes ours(artifact.info.state_bytes()), theirs = ours;
  REQUIRE(source.Call("net_save_state", ours.data()) == 0);
  Must(session.SaveState(theirs));
#ifdef _WIN32  // There the source is built with another C library than Kiln's, whose logarithm rounds otherwise.
  const TensorType floats{.shape = {std::ssize(ours) / 4}};
  ExpectClose(Must(Tensor::FromBytes(floats, ours)), Must(Tensor::FromBytes(floats, theirs)), 1e-5);
#else
  CHECK(ours == theirs);
#endif
  REQUIRE(source.Call("net_reset_state") == 0);
  CHECK(source.Run(frames[0]) == scores[0]);
  REQUIRE(source.Call("net_restore_state", theirs.data()) == 0);
  ExpectClose(source.Run(frames[0]), Must(session.Run(frames[0])), 1e-5);
}

TEST_CASE("the C that comes with a kmodel resets and carries its state") {
  const TempDir dir;
  Must(WriteArtifact(Must(Compile(RunningSum(), Options({{"output-name", "net.kmodel"}}))), dir / "net.kmodel"));
  const std::string firmware = dir.WriteText("main.c", R"(
    #include <stdio.h>
    #include "net_pipeline.h"
    int main(void) {
      float feed[NET_FEED_BYTES / 4] = {1, 2, 3, 4};
      const float total[2] = {5, 6}, *next[NET_STATES] = {total};
      net_reset_state((uint8_t*)feed);
      printf("%g %g %g %g, ", feed[0], feed[1], feed[2], feed[3]);
      net_carry_state((uint8_t*)feed, next);
      printf("%g %g %g %g, output %d", feed[0], feed[1], feed[2], feed[3], NET_FIRST_STATE_OUTPUT);
    }
)");
  Succeeded(SpawnCompiler({"-xc", "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", firmware, "-xc",
                           dir / "net_pipeline.c", "-o", dir / "main"}));
  CHECK(Succeeded(Spawn(Emulated({dir / "main"}))).out == "1 2 10 10, 1 2 5 6, output 1");
}

TEST_CASE("the errors of --state and --constant name the cause") {
  ExpectError(WakeWord({.states = {{"memory", "next_history"}}}), {"'memory'", "1x192"});
  ExpectError(WakeWord({.states = {{"memroy", "next_memory"}}}), {"'memroy'", "'memory'"});
  ExpectError(WakeWord({.states = {{"memory", "nothing"}}}), {"'nothing'"});
  ExpectError(WakeWord({.constants = {{"memory", {1, 2}}}}), {"'memory'", "48"});
  CHECK(Must(WakeWord({.constants = {{"memory", {0}}}})).inputs().size() == 2);
}

TEST_CASE("a board's script has the initial state in full, as Python writes it") {
  const auto [initial, literal] =
      GENERATE(table<float, std::string>({{-INFINITY, R"([float("-inf")] * 2)"}, {16777215, "[16777215] * 2"}}));
  TestGraph g;
  Value *x = g.In({1, 2}), *past = g.In({1, 2}), *peak = g.Add(Binary{Binary::Kind::kMax}, {past, x});
  Remember(g, past, peak, initial);
  g.Out(peak);
  const Artifact artifact = Must(Compile(std::move(g.graph), Options({{"target", "k210"}, {"firmware", "maixpy"}})));
  const auto companion = std::ranges::find(artifact.companions, ".py", &Companion::suffix);
  REQUIRE(companion != artifact.companions.end());
  const Bytes& script = companion->bytes;
  CHECK_THAT(std::string(script.begin(), script.end()), Catch::Contains(literal));
}

}  // namespace kiln::test
