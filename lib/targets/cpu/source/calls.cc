#include "targets/cpu/source/calls.h"

#include <algorithm>
#include <map>

#include "kernels/forms.h"
#include "kiln/base/cancellation.h"
#include "runtime/cpu/band_step.h"
#include "targets/cpu/source/initializer.h"

namespace kiln::cpu {
namespace {

using namespace kernels;

constexpr std::string_view kMemory = R"(template <class Byte>
struct Address {
  Byte* bytes;
  template <class T>
  operator T*() const {
    return reinterpret_cast<T*>(bytes);
  }
};
using Source = Address<const uint8_t>;
using Place = Address<uint8_t>;

struct Memory {
  uint8_t* arena_start;
  const uint8_t* weights_start;
  Place arena(std::size_t offset) const {
    uint8_t* bytes = arena_start + offset;
#ifdef __GNUC__
    // Hides that buffers share a base. Otherwise GCC may address one as a multiple of another from a base of zero,
    // take that for a null pointer, and drop the whole step.
    __asm__("" : "+r"(bytes));
#endif
    return {bytes};
  }
  Source weights(std::size_t offset) const { return {weights_start + offset}; }
};

// The steps need rounding to nearest. Where the C library cannot be relied on to set that, another mode fails the run.
struct FloatEnvironment {
#ifdef KILN_HAS_FENV
  FloatEnvironment() { fegetenv(&callers), fesetenv(FE_DFL_ENV); }
  ~FloatEnvironment() { fesetenv(&callers); }
  fenv_t callers;
#endif
  bool rounds_to_nearest() const {
    const volatile float tiny = 1e-10F;
    return 1 + tiny == 1 - tiny;
  }
};

)";

// A step, or a layer of a step that runs in bands. Its buffers are expressions.
struct Call {
  std::string_view kernel;
  ByteView arguments;
  std::vector<std::string> inputs, outputs;
  std::string scratch;
  bool in_band = false;

  std::string Buffers() const { return Join(inputs, ", ") + ", " + Join(outputs, ", "); }
  std::string Window() const { return in_band ? "InBand(p, band)" : "p"; }
};

// Writes the body of one step's function.
class BodyWriter {
 public:
  explicit BodyWriter(Forms& forms) : forms_(forms) {}

  const std::string& text() const { return text_; }
  bool can_fail() const { return can_fail_; }

  bool Write(const Call& call) {
    using Writer = void (*)(BodyWriter&, const Call&);
#define KILN_PLAIN(function, ...) \
  [](BodyWriter& w, const Call& c) { w.Declare<__VA_ARGS__>(c, #__VA_ARGS__), w.Do(function "(p, %s)", c.Buffers()); }
#define KILN_FALLIBLE(function, ...) \
  [](BodyWriter& w, const Call& c) { w.Declare<__VA_ARGS__>(c, #__VA_ARGS__), w.Try(function "(p, %s)", c.Buffers()); }
#define KILN_SPECIAL(method) [](BodyWriter& w, const Call& c) { w.method(c); }
    static const std::map<std::string_view, Writer> kWriters = {
        {"bands", KILN_SPECIAL(Bands)},
        {"binary", KILN_PLAIN("Binary<Vector>", BinaryParams)},
        {"cast", KILN_PLAIN("Cast", CastParams)},
        {"compare", KILN_PLAIN("Compare", TypedParams<CompareOp>)},
        {"conv", KILN_SPECIAL(Conv)},
        {"copy", KILN_SPECIAL(Copy)},
        {"decode_boxes", KILN_FALLIBLE("DecodeRecords", DecodeParams)},
        {"dequantize", KILN_PLAIN("Dequantize<Vector>", Quantized<int32_t, 1>)},
        {"dequantize_along_axis", KILN_PLAIN("DequantizeAlongAxis", ScaleParams)},
        {"det_post", KILN_SPECIAL(DetPost)},
        {"flip_sign", KILN_PLAIN("FlipSign<Vector>", int32_t)},
        {"float64_binary", KILN_PLAIN("Float64Binary", TypedParams<BinaryOp>)},
        {"float64_matmul", KILN_PLAIN("Float64MatMul", MatMulParams)},
        {"float64_unary", KILN_PLAIN("Float64Unary", UnaryParams)},
        {"gather", KILN_FALLIBLE("Gather", GatherParams)},
        {"image_make", KILN_PLAIN("MakeImage", FrameParams)},
        {"integer_binary", KILN_FALLIBLE("IntegerBinary", TypedParams<BinaryOp>)},
        {"layer_norm", KILN_PLAIN("LayerNorm<Vector>", LayerNormParams)},
        {"look_up", KILN_PLAIN("LookUp", int32_t)},
        {"nms", KILN_PLAIN("SuppressOverlaps", SuppressParams)},
        {"normalize", KILN_PLAIN("Normalize<Vector>", AxisParams)},
        {"pool", KILN_SPECIAL(Pool)},
        {"quantize", KILN_PLAIN("Quantize<Vector>", Quantized<int32_t, 1>)},
        {"quantize_along_axis", KILN_PLAIN("QuantizeAlongAxis", ScaleParams)},
        {"quantized_binary", KILN_PLAIN("QuantizedBinary<Vector>", Quantized<BinaryParams, 2>)},
        {"quantized_pool", KILN_SPECIAL(Pool)},
        {"reduce", KILN_SPECIAL(Reduce)},
        {"resample", KILN_SPECIAL(Resample)},
        {"resize", KILN_SPECIAL(Resize)},
        {"select", KILN_SPECIAL(Select)},
        {"softmax", KILN_PLAIN("Softmax<Vector>", AxisParams)},
        {"top_indices", KILN_PLAIN("TopIndices", TopIndicesParams)},
        {"unary", KILN_PLAIN("Unary<Vector>", UnaryParams)},
        {"unpacked_conv", KILN_SPECIAL(UnpackedConv)},
        {"warp_affine", KILN_PLAIN("WarpFrame", WarpParams)},
    };
#undef KILN_PLAIN
#undef KILN_FALLIBLE
#undef KILN_SPECIAL
    const auto writer = kWriters.find(call.kernel);
    if (writer != kWriters.end()) writer->second(*this, call);
    return writer != kWriters.end();
  }

 private:
  // A long line breaks after a comma, at the shallowest nesting that is near its end.
  void Line(std::string_view line) {
    constexpr size_t kWidth = 120;
    int depth = 0;
    for (size_t indent = indent_; !line.empty(); indent = indent_ + 4) {
      size_t length = line.size();
      if (indent + length > kWidth) {
        int best = INT32_MAX;
        for (size_t i = 0; indent + i < kWidth; ++i) {
          depth += (line[i] == '{' || line[i] == '(' || line[i] == '<') -
                   (line[i] == '}' || line[i] == ')' || line[i] == '>');
          if (line[i] != ',' || (depth > best && length > kWidth / 2)) continue;
          best = depth, length = i + 1;
        }
      }
      text_.append(indent, ' ').append(line.substr(0, length)) += '\n';
      line.remove_prefix(std::min(length + 1, line.size()));
    }
  }

  template <class... Arguments>
  void Do(const absl::FormatSpec<Arguments...>& format, const Arguments&... arguments) {
    Line(Formatted(format, arguments...) + ";");
  }

  template <class... Arguments>
  void Try(const absl::FormatSpec<Arguments...>& format, const Arguments&... arguments) {
    Line("if (!" + Formatted(format, arguments...) + ") return false;");
    can_fail_ = true;
  }

  template <class T>
  void Constant(const std::string& declaration, const T& value) {
    Line("static constexpr " + declaration + " = " + Initializer(value) + ";");
  }

  template <class Params>
  Params Declare(const Call& call, const std::string& type) {
    const auto params = ByteReader(call.arguments).Read<Params>();
    Constant(type + " p", params);
    Note(params);
    return params;
  }

  template <class Params>
  std::vector<Params> DeclareList(const Call& call, const std::string& type) {
    auto list = ByteReader(call.arguments).ReadArray<Params>(call.arguments.size() / sizeof(Params));
    Constant(type + " p[]", list);
    return list;
  }

  void Note(const auto&) {}
  void Note(const UnaryParams& p) { forms_.unary_ops |= Bit(p.op); }
  void Note(const BinaryParams& p) { forms_.binary_ops |= Bit(p.op); }
  void Note(const Quantized<BinaryParams, 2>& p) { Note(p.params); }
  void Note(const UnpackedConvParams& p) { Note(p.conv); }
  void Note(const ConvParams& p) {
    forms_.unary_ops |= Bit(p.epilogue.activation);
    forms_.tails |= HasTail(p);
    if (p.method != ConvMethod::kDepthwise) return;
    forms_.depthwise_shapes |= Bit(DepthwiseShapeOf(p));
    forms_.depthwise_tails |= HasTail(p);
    forms_.depthwise_remainders |= p.group_outputs % kPanelWidth != 0;
  }

  void Conv(const Call& call) {
    constexpr const char* kKernels[][4] = {
        {"Conv<Vector>", "Depthwise<Vector, FloatTaps>", "Winograd<Vector, 2>", "Winograd<Vector, 4>"},
        {"QuantizedConv<Vector>", "Depthwise<Vector, QuantizedTaps>"}};
    const auto p = Declare<ConvParams>(call, "ConvParams");
    const size_t map = p.first_output > 0 ? 1 : 0;
    Do("Convolve(%s, %s, {%s, %s, %s, %s, %s})", kKernels[p.quantized != 0][static_cast<int>(p.method)], call.Window(),
       call.inputs[map], call.inputs[map + 1], p.epilogue.residual_channels > 0 ? call.inputs.back() : "nullptr",
       call.outputs[0], call.scratch);
  }

  void UnpackedConv(const Call& call) {
    const auto p = Declare<UnpackedConvParams>(call, "UnpackedConvParams");
    Do("ConvolveUnpacked(Conv<Vector>, p, %s, %s, %s, %s, %s, {0, %d})", call.inputs[0], call.inputs[1],
       call.inputs.size() > 2 ? call.inputs[2] : "nullptr", call.outputs[0], call.scratch,
       p.repeats * p.conv.window.batch * p.conv.window.y.output);
  }

  void Pool(const Call& call) {
    const bool is_float = call.kernel == "pool";
    const WindowParams window = is_float
                                    ? Declare<PoolParams>(call, "PoolParams").window
                                    : Declare<Quantized<PoolParams, 1>>(call, "Quantized<PoolParams, 1>").params.window;
    Do("PoolImages(%sPool<Vector>, %s, %s, {0, %s})", is_float ? "" : "Quantized", call.Window(), call.Buffers(),
       call.in_band ? "band.y.output" : std::to_string(window.batch * window.y.output));
  }

  void Reduce(const Call& call) {
    const Element element = Declare<ReduceParams>(call, "ReduceParams").typed.element;
    Do("%s(p, %s)",
       element == Element::kFloat32   ? "Reduce<Vector>"
       : element == Element::kFloat64 ? "Float64Reduce"
                                      : "IntegerReduce",
       call.Buffers());
  }

  void Resample(const Call& call) {
    const auto p = Declare<ResampleParams>(call, "ResampleParams");
    Constant("int32_t indices[]",
             ByteReader(call.arguments.subspan(sizeof(p))).ReadArray<int32_t>(int64_t{p.count} * p.taps));
    Do("Resample<Vector>(p, %s, indices, %s, %s, {0, %d})", call.inputs[0], call.inputs[1], call.outputs[0],
       p.axes.outer * p.count);
  }

  void Copy(const Call& call) {
    if (call.arguments.empty()) return;
    const size_t count = DeclareList<CopyParams>(call, "CopyParams").size();
    for (size_t i = 0; i < count; ++i) {
      Do("Copy<Vector>(p[%d], %s, %s)", i, call.inputs[call.inputs.size() - count + i], call.outputs[0]);
    }
  }

  void Select(const Call& call) {
    const size_t count = DeclareList<MaskedCopyParams>(call, "MaskedCopyParams").size();
    for (size_t i = 0; i < count; ++i) {
      Do("MaskedCopy(p[%d], %s, %s, %s)", i, call.inputs[0], call.inputs[1 + i], call.outputs[0]);
    }
  }

  void Resize(const Call& call) {
    Declare<ResizeParams>(call, "ResizeParams");
    Do("ResizeFrame(p, %s, %s)", call.Buffers(), call.scratch);
  }

  void DetPost(const Call& call) {
    constexpr size_t kFirstTensor = 4;
    const std::span inputs = call.inputs;
    Declare<DetPostParams>(call, "DetPostParams");
    Do("const void* const tensors[kMaxHeadTensors] = {%s}", Join(inputs.subspan(kFirstTensor), ", "));
    Try("PickCells(p, %s, tensors, %s)", Join(inputs.first(kFirstTensor), ", "), Join(call.outputs, ", "));
  }

  void Bands(const Call& call) {
    const BandStep step = BandStep::Read(call.arguments).value_or(BandStep());
    Constant("BandLayer layers[]", step.layers);
    Do("const uint8_t* const inputs[] = {%s}", Join(call.inputs, ", "));
    Line("const auto run = [&](int layer, const Band& band) {");
    for (size_t index = 0; index < step.layers.size(); ++index) {
      Call layer{step.calls[index].kernel, step.calls[index].arguments, {}, {"Place{band.output}"}, call.scratch, true};
      for (int i = 0; i < step.layers[index].operand_count; ++i) {
        layer.inputs.push_back(Formatted("Source{band.inputs[%d]}", i));
      }
      Line(Formatted("  %sif (layer == %d) {", index == 0 ? "" : "} else ", index));
      indent_ += 4;
      Write(layer);
      indent_ -= 4;
    }
    for (const char* line : {"  }", "  return true;", "};"}) Line(line);
    Try("RunInBands(layers, %d, inputs, %s, %s, {0, %d}, run)", step.layers.size(), call.outputs[0], call.scratch,
        step.layers.back().y.output);
  }

  Forms& forms_;
  std::string text_;
  size_t indent_ = 2;
  bool can_fail_ = false;
};

std::string Shapes(const std::vector<Shape>& shapes) {
  std::vector<std::string> texts(shapes.size());
  std::ranges::transform(shapes, texts.begin(), [](const Shape& shape) { return ToString(shape); });
  return Join(texts, ", ");
}

}  // namespace

std::string AddressOf(const Buffer& buffer) {
  return Formatted("m.%s(%d)", buffer.space == Buffer::kConstants ? "weights" : "arena", buffer.offset);
}

StatusOr<StepCode> WriteSteps(const Plan& plan) {
  Forms forms{};
  std::string functions(kMemory);
  std::string calls;
  for (size_t index = 0; index < plan.steps.size(); ++index) {
    CancellationPoint();
    const Step& step = plan.steps[index];
    const StepInfo& info = plan.info.steps[index];
    Call call{step.kernel, step.arguments, {}, {}, step.scratch.bytes > 0 ? AddressOf(step.scratch) : "nullptr"};
    std::ranges::transform(step.inputs, std::back_inserter(call.inputs), AddressOf);
    std::ranges::transform(step.outputs, std::back_inserter(call.outputs), AddressOf);
    BodyWriter body(forms);
    if (info.device != "cpu" || !body.Write(call)) {
      return Unsupported("%s: the kernel %s cannot be written as source; write a .kiln file", Quoted(info.name),
                         Quoted(step.kernel));
    }
    if (body.text().empty()) continue;
    // Out of line, a step has its own name in a profile and adds only its own frame to the stack.
    functions +=
        Formatted("// %s %s: %s to %s\n[[gnu::noinline]] %s Step%d(Memory m) {\n%s%s}\n\n", info.op,
                  StringLiteral(info.name), Shapes(info.input_shapes), Shapes(info.output_shapes),
                  body.can_fail() ? "bool" : "void", index, body.text(), body.can_fail() ? "  return true;\n" : "");
    calls +=
        body.can_fail() ? Formatted("  if (!Step%d(m)) return false;\n", index) : Formatted("  Step%d(m);\n", index);
  }
  return StepCode{Formatted("%sbool RunSteps([[maybe_unused]] Memory m) {\n  const FloatEnvironment environment{};\n"
                            "  if (!environment.rounds_to_nearest()) return false;\n%s  return true;\n}\n",
                            functions, calls),
                  Initializer(forms)};
}

}  // namespace kiln::cpu
