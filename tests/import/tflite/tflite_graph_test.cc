// What the TFLite importer does with a model as a whole: shapes, cuts, refusals, state and subgraphs.
#include <absl/strings/escaping.h>

#include "import/tflite/tflite_model.h"

namespace kiln::test {
namespace {

using enum schema::BuiltinOperator;
using Type = schema::TensorType;

TfliteTensor Integers() { return {.type = Type::INT32}; }

// shape(input)[begin:end], or with no end the scalar shape(input)[begin].
int SliceOfShape(TfliteModel& m, int begin, std::optional<int> end = std::nullopt) {
  const int shape = m.Add(SHAPE, {0}, Integers());
  return m.Add(STRIDED_SLICE, {shape, m.Ints({1}, {begin}), m.Ints({1}, {end.value_or(0)}), m.Ints({1}, {1})},
               schema::CreateStridedSliceOptions(m.builder, 0, 0, 0, 0, end ? 0 : 1), Integers());
}

ImportOptions NotingInto(std::vector<std::string>& notes) {
  return {.on_note = [&notes](const std::string& note) { notes.push_back(note); }};
}

}  // namespace

TEST_CASE("TFLite shape arithmetic is folded, for the batch size that is chosen") {
  TfliteModel m({-1, 2, 3, 1});
  const int shape = m.Add(PACK, {SliceOfShape(m, 0), m.Ints({}, {-1})}, Integers());
  m.Add(FULLY_CONNECTED, {m.Add(RESHAPE, {0, shape}), m.Constant(Random({.shape = {4, 6}}))});

  std::vector<std::string> notes;
  const Graph graph = m.Import(NotingInto(notes));
  CHECK(OpsOf(graph) == "reshape dense");
  CHECK(OutputInfo(graph)[0].type.shape == Shape{1, 4});
  CHECK(notes == std::vector<std::string>{"input 't0' has an open batch size; using 1"});
  CHECK(OutputInfo(m.Import({.input_shapes = {{"", {5, 2, 3, 1}}}}))[0].type.shape == Shape{5, 4});
}

TEST_CASE("a TFLite resize may compute its size, and other open dimensions are named") {
  TfliteModel m({1, -1, 2, 1});
  m.Add(RESIZE_NEAREST_NEIGHBOR, {0, m.Add(MUL, {SliceOfShape(m, 1, 3), m.Ints({}, {2})}, Integers())});
  ExpectError(ImportModel(m.File()), {"input 't0'", "dimension 1", "--input-shape"});
  CHECK(m.Run(Floats({1, 1, 2, 1}, {1, 2}), {.input_shapes = {{"t0", {1, 1, 2, 1}}}}) ==
        Floats({1, 2, 4, 1}, {1, 1, 2, 2, 1, 1, 2, 2}));
}

TEST_CASE("a single index into a TFLite shape has rank 0") {
  TfliteModel m({1, 7});
  SliceOfShape(m, -1);
  CHECK(m.Run(Floats({1, 7}, {})) == Tensor::Of<int32_t>({}, {7}));
}

TEST_CASE("one run lists every TFLite node that is refused") {
  TfliteModel m({1, 2});
  const int scaled = m.Add(MUL, {0, m.Constant<double>({{1}, Type::COMPLEX64}, {2})});
  m.Add(SEGMENT_SUM, {m.Add(RELU, {m.Add(ADD, {scaled, m.Add(UNIQUE, {0})})})});
  ExpectError(ImportModel(m.File()),
              {"3 of the model's nodes", "node 't2' (MUL, version 1): tensor 't1': element type COMPLEX64",
               "node 't3' (UNIQUE, version 1): the operator is not supported", "(SEGMENT_SUM, version 1)"});
}

TEST_CASE("the error for a TFLite detector's tail suggests a cut that works") {
  const std::string name = GENERATE("", "head");
  TfliteModel m({2});
  const int boxes = m.Add(NEG, {0}, TfliteTensor{.name = name});
  const int scores = m.Add(SQUARE, {0}, TfliteTensor{.name = name});
  const int anchors = m.Add(RELU, {m.Constant(Floats({1}, {1}))});
  m.Add<schema::AddOptions>(CUSTOM, {boxes, scores, anchors}, 0, {}, "TFLite_Detection_PostProcess");
  const Status refusal = ImportModel(m.File()).status();
  ExpectError(refusal, {"(TFLite_Detection_PostProcess, version 1)"});
  CHECK(Message(refusal).ends_with(Formatted("add --output '%s#1' --output '%s#2'", name, name)));

  const Graph graph = m.Import({.outputs = {name + "#2", name + "#1"}});
  CHECK(Must(Evaluate(graph, std::vector{Floats({2}, {2, 3})})) ==
        std::vector{Floats({2}, {4, 9}), Floats({2}, {-2, -3})});
  ExpectError(ImportModel(m.File(), {.outputs = {name}}), {"must be one of", name + "#1", name + "#2"});
  ExpectError(ImportModel(m.File(), {.outputs = {"tail"}}), {"'tail' names no tensor", "'t5'"});
}

TEST_CASE("a recurrent TFLite layer goes on from where the last run ended") {
  TfliteModel m({1, 3, 1});
  const int state = m.AddTensor({.shape = {1, 1}, .is_variable = true});
  m.Add(UNIDIRECTIONAL_SEQUENCE_RNN,
        {0, m.Constant(Floats({1, 1}, {2})), m.Constant(Floats({1, 1}, {10})), m.Constant(Floats({1}, {1})), state});
  Session session = Must(Must(Program::Load(Must(Compile(m.Import())).bytes)).CreateSession());
  const std::vector x = {Floats({1, 3, 1}, {0, 1, 2})};
  CHECK(Must(session.Run(x))[0] == Floats({1, 3, 1}, {1, 13, 135}));
  CHECK(Must(session.Run(x))[0] == Floats({1, 3, 1}, {1351, 13513, 135135}));
}

TEST_CASE("a TFLite variable starts as its initialising subgraph sets it, and is read in the file's order") {
  TfliteModel m({2});
  const auto handle = [&] {
    return m.Add(VAR_HANDLE, {}, schema::CreateVarHandleOptionsDirect(m.builder, "", "total"), Integers());
  };
  m.AddWithoutResult(ASSIGN_VARIABLE, {handle(), m.Constant(Floats({2}, {100, 200}))});
  const int initializer = m.EndSubgraph(false);
  m.AddWithoutResult(CALL_ONCE, {}, schema::CreateCallOnceOptions(m.builder, initializer));
  const int total = handle(), before = m.Add(READ_VARIABLE, {total});
  m.AddWithoutResult(ASSIGN_VARIABLE, {total, m.Add(ADD, {before, 0})});
  m.Add(ADD, {before, m.Add(READ_VARIABLE, {total})});

  const Artifact artifact = Must(Compile(m.Import()));
  REQUIRE(artifact.info.state.size() == 1);
  CHECK(artifact.info.state[0].name == "total");
  Session session = Must(Must(Program::Load(artifact.bytes)).CreateSession());
  const std::vector x = {Floats({2}, {1, 2})};
  CHECK(Must(session.Run(x))[0] == Floats({2}, {201, 402}));
  CHECK(Must(session.Run(x))[0] == Floats({2}, {203, 406}));
  ExpectSurvivesDamage(m.File());
}

TEST_CASE("a TFLite signature other than the first has its own variables") {
  TfliteModel m({2});
  const auto handle = [&] {
    return m.Add(VAR_HANDLE, {}, schema::CreateVarHandleOptionsDirect(m.builder, "", "total"), Integers());
  };
  m.AddWithoutResult(ASSIGN_VARIABLE, {handle(), m.Constant(Floats({2}, {100, 200}))});
  const int initializer = m.EndSubgraph(false);
  m.AddWithoutResult(CALL_ONCE, {}, schema::CreateCallOnceOptions(m.builder, initializer));
  const int total = handle(), sum = m.Add(ADD, {m.Add(READ_VARIABLE, {total}), 0});
  m.AddWithoutResult(ASSIGN_VARIABLE, {total, sum});
  const int negated = m.Add(NEG, {sum});
  m.AddSignature("accumulate", m.EndSubgraph(), "x", "y", negated);
  m.AddSignature("square", 0, "x", "y", m.Add(SQUARE, {0}));

  const Artifact artifact = Must(Compile(m.Import({.signature = "accumulate"})));
  Session session = Must(Must(Program::Load(artifact.bytes)).CreateSession());
  const std::vector x = {Floats({2}, {1, 2})};
  CHECK(Must(session.Run(x))[0] == Floats({2}, {-101, -202}));
  CHECK(Must(session.Run(x))[0] == Floats({2}, {-102, -204}));
}

TEST_CASE("a TFLite loop runs until its condition fails, and never without end") {
  TfliteModel m({}, Type::INT32);
  m.Add(LESS, {0, m.Ints({}, {100})}, TfliteTensor{.type = Type::BOOL});
  const int condition = m.EndSubgraph();
  m.Add(MUL, {0, m.Ints({}, {3})}, Integers());
  const int body = m.EndSubgraph();
  const auto loop = [&](int start, int repeated) {
    m.Add(WHILE, {start}, schema::CreateWhileOptions(m.builder, condition, repeated), Integers());
  };
  SECTION("known") {
    loop(m.Ints({}, {1}), body);
    CHECK(m.Run(Tensor::Of<int32_t>({}, {0})) == Tensor::Of<int32_t>({}, {243}));
  }
  SECTION("unknown") {
    loop(0, body);
    CHECK(m.RunCompiled(Tensor::Of<int32_t>({}, {2})) == Tensor::Of<int32_t>({}, {162}));
    CHECK(m.RunCompiled(Tensor::Of<int32_t>({}, {100})) == Tensor::Of<int32_t>({}, {100}));
    ExpectSurvivesDamage(m.File());
  }
  SECTION("endless") {
    loop(m.Ints({}, {0}), body);
    ExpectError(ImportModel(m.File()), {"(WHILE, version 1): its trip count is over the limit of 1048576"});
  }
  SECTION("calling itself") {
    loop(m.Ints({}, {1}), 0);
    ExpectError(ImportModel(m.File()), {"over 16 deep"});
  }
}

TEST_CASE("files that are packed into a TFLite model are read, and damage to them loses nothing else") {
  // Python's zipfile wrote it, with one file stored and one deflated.
  std::string archive;
  REQUIRE(absl::Base64Unescape(
      "UEsDBBQAAAAAAAAAIQAhkCLxCAAAAAgAAAAFAAAAYS50eHRjYXQKZG9nClBLAwQUAAAACAAAACEA9bgRwBsAAABFAAAABgAAAG0uanNvbqtW"
      "ykvMTS1WslKoVjIAkkrJiSVKtbXVJAkDAFBLAQIUAxQAAAAAAAAAIQAhkCLxCAAAAAgAAAAFAAAAAAAAAAAAAACAAQAAAABhLnR4dFBLAQIU"
      "AxQAAAAIAAAAIQD1uBHAGwAAAEUAAAAGAAAAAAAAAAAAAACAASsAAABtLmpzb25QSwUGAAAAAAIAAgBnAAAAagAAAAAA",
      &archive));
  TfliteModel m({1, 4});
  m.Add(ABS, {0});
  Bytes file;
  AppendBytes(file, m.File());
  AppendBytes(file, AsBytes(archive));
  std::map<std::string, std::string> files;
  const ImportOptions options{
      .on_metadata = [&](const std::string& name, const std::string& text) { files[name] = text; }};
  Must(ImportModel(Seed(file), options));
  const std::string names = R"({"names": {"0": "cat"}})";
  CHECK(files == std::map<std::string, std::string>{{"a.txt", "cat\ndog\n"}, {"m.json", names + names + names}});

  for (size_t i = file.size() - archive.size(); i < file.size(); ++i) {
    Bytes damaged = file;
    damaged[i] ^= 0xFF;
    CHECK(OpsOf(Must(ImportModel(damaged, options))) == "unary");
  }
}

}  // namespace kiln::test
