// Writes a Plan as kmodel v4.
#include <cmath>

#include "kiln/base/text.h"
#include "targets/k210/writer.h"

namespace kiln::k210 {
namespace {

using v4::Opcode;

v4::MemoryRange ToRange(const Buffer& buffer, DType dtype) {
  const Memory memory = buffer.space == Buffer::kConstants ? Memory::kConstants
                        : buffer.space == kMainSpace       ? Memory::kMain
                                                           : Memory::kKpuRam;
  return {memory, ElementOf(dtype), Word(buffer.offset), Word(buffer.bytes)};
}
v4::MemoryRange Bytewise(const Buffer& buffer) { return ToRange(buffer, DType::kUInt8); }
v4::MemoryRange Floats(const Buffer& buffer) { return ToRange(buffer, DType::kFloat32); }

v4::ConversionArgs ToConversion(const Encoding& encoding) {
  return {encoding.zero_point, 1 / static_cast<float>(encoding.scale)};
}

// The multipliers and shifts of a quantised binary op. A product multiplies the stored values less their zero points.
// Any other op first rescales both operands to a common unit, 2^14 times finer than the coarser of their scales.
StatusOr<v4::QuantizedBinaryArgs> InIntegers(const QuantizedBinaryWork& args) {
  const bool product = args.form.op == v4::BinaryOp::kMul;
  const double a = args.a.scale;
  const double b = args.b.scale;
  const double unit = product ? a * b : std::max(a, b) / (1 << 14);
  const double ratio = unit / args.out.scale;
  // A sum has up to 23 bits and a sign, and the scaled sum is cut to 32.
  if (ratio >= 1 << 8) {
    return Unsupported("its calibrated output range is too narrow for its operands; calibrate on typical samples");
  }
  const int shift = ratio < 0.5 ? 31 : 22;
  const auto round = [](double x) { return static_cast<int32_t>(std::lround(x)); };
  return v4::QuantizedBinaryArgs{args.form,
                                 {-args.a.zero_point, product ? 1 : round(a / unit), 0},
                                 {-args.b.zero_point, product ? 1 : round(b / unit), 0},
                                 {args.out.zero_point, round(std::ldexp(ratio, shift)), shift}};
}

// In the file, the three address registers hold the padding before each table.
Status AppendKpuNode(const Body& body, Bytes& file) {
  if (!body.kpu || body.kpu->config.weight_bytes != 1) return InternalError("kmodel v4 has only 8-bit weights");
  auto [config, tables] = *body.kpu;
  Append(file, v4::KpuConvArgs{body.copy ? Bytewise(*body.copy) : v4::MemoryRange{}});
  const size_t registers_at = file.size();
  Append(file, KpuRegisters{});
  const auto append_table = [&](ByteView table) {
    const int64_t padding = RoundUp(std::ssize(file), kTableAlignment) - std::ssize(file);
    PadTo(file, kTableAlignment);
    AppendBytes(file, table);
    return padding;
  };
  config.batch_norm_address = append_table(tables.batch_norm);
  config.activation_address = append_table(tables.activation);
  config.weights_address = append_table(tables.weights);
  KILN_ASSIGN_OR_RETURN(const KpuRegisters registers, EncodeRegisters(config));
  std::memcpy(&file[registers_at], &registers, sizeof(registers));
  return OkStatus();
}

class V4Writer {
 public:
  explicit V4Writer(Plan& plan) : plan_(plan) {}

  StatusOr<Written> Run() {
    for (; step_ < plan_.steps.size(); ++step_) {
      KILN_RETURN_IF_ERROR(WithContext(WriteStep(), "node " + Quoted(plan_.info.steps[step_].name)));
    }
    return AppendBodies(Preamble(), bodies_, AppendKpuNode);
  }

 private:
  Bytes Preamble() const {
    const NetInfo& info = plan_.info;
    Bytes file = ToBytes(v4::Header{.constant_bytes = Word(RoundUp(std::ssize(plan_.constants), kBodyAlignment)),
                                    .main_bytes = Word(info.memory[kMainSpace].bytes),
                                    .nodes = Word(std::ssize(bodies_)),
                                    .inputs = Word(std::ssize(plan_.inputs)),
                                    .outputs = Word(std::ssize(plan_.outputs))});
    for (const Buffer& input : plan_.inputs) {
      const TensorType type = info.inputs.size() == 1 ? info.inputs[0].type : TensorType{DType::kUInt8, {input.bytes}};
      Shape shape = type.shape;
      for (; shape.size() > 4; shape.erase(shape.begin())) shape[1] *= shape[0];
      Append(file, ToRange(input, type.dtype), ToShape4(shape));
    }
    for (size_t i = 0; i < plan_.outputs.size(); ++i)
      Append(file, ToRange(plan_.outputs[i], info.outputs[i].type.dtype));
    AppendBytes(file, plan_.constants);
    PadTo(file, kBodyAlignment);
    return file;
  }

  template <Record... Fields>
  Bytes& Emit(Opcode opcode, const Fields&... fields) {
    return bodies_.emplace_back(Body{step_, static_cast<uint32_t>(opcode), ToBytes(fields...)}).bytes;
  }

  const Step& step() const { return plan_.steps[step_]; }
  const Buffer& in(size_t index = 0) const { return step().inputs[index]; }
  const Buffer& out() const { return step().outputs[0]; }
  DType from() const { return CommandOf(step())->from; }
  DType to() const { return CommandOf(step())->to; }

  Status WriteStep() {
    if (CommandOf(step()) == nullptr) return InternalError("its parts could not be placed end to end");
    return std::visit([this](const auto& work) { return Write(work); }, CommandOf(step())->work);
  }

  // The usual node: the step's inputs, its output, and then its arguments.
  Status EmitPlain(Opcode opcode, const Bytes& arguments) {
    Bytes& body = Emit(opcode);
    for (const Buffer& input : step().inputs) Append(body, ToRange(input, from()));
    Append(body, ToRange(out(), to()));
    AppendBytes(body, arguments);
    return OkStatus();
  }

  Status Write(const TableWork& /*work*/) { return EmitPlain(Opcode::kTableLookup, {}); }
  Status Write(const v4::BinaryArgs& args) { return EmitPlain(Opcode::kBinary, ToBytes(args)); }
  Status Write(const v4::ReduceArgs& args) { return EmitPlain(Opcode::kReduce, ToBytes(args)); }
  Status Write(const v4::SoftmaxArgs& args) { return EmitPlain(Opcode::kSoftmax, ToBytes(args)); }
  Status Write(const v4::TransposeArgs& args) { return EmitPlain(Opcode::kTranspose, ToBytes(args)); }
  Status Write(const v4::StridedSliceArgs& args) { return EmitPlain(Opcode::kStridedSlice, ToBytes(args)); }
  Status Write(const v4::PadArgs& args) { return EmitPlain(Opcode::kPad, ToBytes(args)); }
  Status Write(const v4::ResizeArgs& args) { return EmitPlain(Opcode::kResizeImage, ToBytes(args)); }

  Status Write(const ConvWork& work) {
    Bytes arguments = ToBytes(work.args);
    AppendBytes(arguments, work.weights.bytes());
    AppendBytes(arguments, work.bias.bytes());
    return EmitPlain(Opcode::kConv2D, arguments);
  }

  Status Write(const QuantizedConvWork& work) {
    int64_t filters = 0;
    for (const QuantizedConvWork::Run& run : work.runs) filters += run.form.output_channels;
    Buffer output = Part(out(), 0, 0);
    for (const auto& [first_channel, form, rescale, bias, weights] : work.runs) {
      const int64_t plane = int64_t{form.input[2]} * form.input[3];
      const Buffer input = Part(in(), first_channel * plane, form.input[1] * plane);
      output = Part(output, output.bytes, out().bytes / filters * form.output_channels);
      Bytes& body = Emit(Opcode::kQuantizedConv2D, Bytewise(input), Bytewise(output), form, rescale);
      AppendBytes(body, AsBytes(bias));
      AppendBytes(body, weights);
    }
    return OkStatus();
  }

  Status Write(const KpuWork& work) {
    bodies_.push_back(KpuBody(plan_, step_, work, static_cast<uint32_t>(Opcode::kKpuConv2D)));
    return OkStatus();
  }

  Status Write(const UploadWork& work) {
    for (const auto& [dense, lines, map] : SplitUpload(step(), work))
      Emit(Opcode::kKpuUpload, Bytewise(dense), Bytewise(lines), ToShape4({map.channels, map.height, map.width}));
    return OkStatus();
  }

  Status Write(const QuantizeWork& work) {
    Emit(Opcode::kQuantize, Floats(in()), Bytewise(out()), ToConversion(work.to));
    return OkStatus();
  }

  Status Write(const QuantizedBinaryWork& work) {
    KILN_ASSIGN_OR_RETURN(const v4::QuantizedBinaryArgs args, InIntegers(work));
    Emit(Opcode::kQuantizedBinary, Bytewise(in()), Bytewise(in(1)), Bytewise(out()), args);
    return OkStatus();
  }

  Status Write(const ConcatWork& work) {
    Bytes& body = Emit(Opcode::kConcat, ToRange(out(), to()), work.args);
    for (const Buffer& input : step().inputs) Append(body, ToRange(input, from()));
    AppendBytes(body, AsBytes(work.sizes));
    return OkStatus();
  }

  // A download that is not part of a layer. Any memory range may name KPU RAM, so a slice can read each channel in
  // place.
  Status Write(const DownloadWork& work) {
    if (IsPartOfKpuLayer(plan_, step_)) return OkStatus();
    const MapShape& map = work.map;
    const int64_t pitch = map.lines_per_row() * kLineBytes;
    const int64_t plane = map.height * map.width;
    for (int64_t c = 0; c < map.channels; ++c) {
      const int64_t left = map.RowOffset(c, 0) % kLineBytes;
      Emit(Opcode::kStridedSlice, Bytewise(Part(in(), map.RowOffset(c, 0) - left, map.height * pitch)),
           Bytewise(Part(out(), c * plane, plane)),
           v4::StridedSliceArgs{ToShape4({map.height, pitch}), ToShape4({left}, 0),
                                ToShape4({map.height, left + map.width}), ToShape4({})});
    }
    plan_.info.steps[step_].notes.emplace_back("unconfirmed on a board: a slice that reads KPU RAM");
    return OkStatus();
  }

  // One node for each run of channels that share an encoding.
  Status Write(const DequantizeWork& work) {
    const AxisSplit& split = work.split;
    const int64_t channels = split.outer * split.size;
    for (int64_t first = 0, end = 0; first < channels; first = end) {
      const Encoding& encoding = work.from[first % split.size];
      while (end < channels && work.from[end % split.size] == encoding) ++end;
      const int64_t count = (end - first) * split.inner;
      Emit(Opcode::kDequantize, Bytewise(Part(in(), first * split.inner, count)),
           Floats(Part(out(), 4 * first * split.inner, 4 * count)), ToConversion(encoding));
    }
    return OkStatus();
  }

  // A program of "push the element, one unary op, return" is the older and faster unary opcode.
  Status Write(const FunctionWork& work) {
    const Bytes& code = work.program;
    if (code.size() != 3) return EmitPlain(Opcode::kStackProgram, code);
    Emit(Opcode::kUnary, Floats(in()), Floats(out()), Word(code[1] - static_cast<int>(v4::Instruction::kFirstUnary)));
    return OkStatus();
  }

  Status Write(const MatMulWork& work) {
    const auto& [each, bias, batches] = work;
    for (int64_t batch = 0; batch < batches; ++batch) {
      const auto matrix = [&](const Buffer& whole, int64_t rows, int64_t columns) {
        const int64_t bytes = 4 * rows * columns;
        return Floats(Part(whole, whole.bytes == bytes ? 0 : batch * bytes, bytes));
      };
      AppendBytes(Emit(Opcode::kMatMul, matrix(in(), each.rows, each.depth), matrix(in(1), each.depth, each.columns),
                       matrix(out(), each.rows, each.columns), each),
                  bias.bytes());
    }
    return OkStatus();
  }

  // Pools are float only, so bytes pass through the scratch memory, as many planes at a time as it holds.
  Status Write(const PoolWork& work) {
    v4::ReduceWindowArgs args = work.args;
    if (from() == DType::kFloat32) {
      Emit(Opcode::kReduceWindow2D, Floats(in()), Floats(out()), args);
      return OkStatus();
    }
    const int64_t planes = int64_t{args.input[0]} * args.input[1];
    const int64_t input_plane = in().bytes / planes;
    const int64_t output_plane = out().bytes / planes;
    const int64_t most = step().scratch.bytes / (4 * (input_plane + output_plane));
    for (int64_t first = 0; first < planes; first += most) {
      const int64_t count = std::min(most, planes - first);
      const v4::MemoryRange before = Floats(Part(step().scratch, 0, 4 * count * input_plane));
      const v4::MemoryRange after = Floats(Part(step().scratch, before.size, 4 * count * output_plane));
      args.input = ToShape4({count, args.input[2], args.input[3]});
      Emit(Opcode::kDequantize, Bytewise(Part(in(), first * input_plane, count * input_plane)), before,
           ToConversion({1, 0}));
      Emit(Opcode::kReduceWindow2D, before, after, args);
      Emit(Opcode::kQuantize, after, Bytewise(Part(out(), first * output_plane, count * output_plane)),
           ToConversion({1, 0}));
    }
    return OkStatus();
  }

  Status Write(const TakeWork& work) {
    const std::vector<Buffer> ranges = TakenRanges(in(), work);
    const int64_t element = SizeOf(to());
    Bytes& body =
        Emit(Opcode::kConcat, ToRange(out(), to()), v4::ConcatArgs{Word(element), 1, Word(std::ssize(ranges))});
    for (const Buffer& range : ranges) Append(body, ToRange(range, from()));
    for (const Buffer& range : ranges) Append(body, Word(range.bytes / element));
    return OkStatus();
  }

  Plan& plan_;
  size_t step_ = 0;
  std::vector<Body> bodies_;
};

}  // namespace

StatusOr<Written> WriteV4(Plan& plan) { return V4Writer(plan).Run(); }

}  // namespace kiln::k210
