// Writes a Plan as kmodel v3. The format has few CPU layers, so many steps are emulated with others, and some are
// refused.
#include <cmath>
#include <map>
#include <numeric>

#include "kiln/base/text.h"
#include "runtime/k210/kmodel_v3.h"
#include "targets/k210/writer.h"

namespace kiln::k210 {
namespace {

using v3::LayerType;

// A range costs 8 bytes of file and a call to memcpy. Beyond this many, v4's own opcode is the better choice.
constexpr int64_t kMostRangesBeforeV4 = 1 << 12;

// SourcesOf gives, for each element of a move's result, its index in the input. This marks padding instead.
constexpr int32_t kFilled = -1;

uint32_t At(const Buffer& buffer) { return Word(buffer.offset); }
uint32_t Line(const Buffer& buffer) { return Word(buffer.offset / kLineBytes); }
v3::Extent ToExtent(const v4::Shape4& shape) { return {shape[3], shape[2], shape[0] * shape[1]}; }

v3::Affine ToV3(const Encoding& encoding, float shift = 0) {
  const auto scale = static_cast<float>(encoding.scale);
  return {scale, shift - scale * static_cast<float>(encoding.zero_point)};
}

Status Lacks(std::string_view what) { return Unsupported("v3 has no %s", what); }

// A tensor of each element's flat index.
Tensor Numbered(const v4::Shape4& shape) {
  Tensor numbers(TensorType{DType::kInt32, v4::ToShape(shape)});
  std::iota(numbers.mutable_values<int32_t>().begin(), numbers.mutable_values<int32_t>().end(), 0);
  return numbers;
}

Tensor SourcesOf(const v4::StridedSliceArgs& args) {
  Shape shape(4);
  Shape strides = Strides(v4::ToShape(args.input));
  const int64_t first = Offset(v4::ToShape(args.begin), strides);
  for (size_t axis = 0; axis < 4; ++axis) {
    shape[axis] = CeilDiv(std::abs(args.end[axis] - args.begin[axis]), std::abs(args.step[axis]));
    strides[axis] *= args.step[axis];
  }
  return ReadStrided(Numbered(args.input), shape, strides, first);
}

Tensor SourcesOf(const v4::PadArgs& args) {
  Shape shape(4), before(4);
  for (size_t axis = 0; axis < 4; ++axis) {
    before[axis] = args.amounts[axis][0];
    shape[axis] = before[axis] + args.input[axis] + args.amounts[axis][1];
  }
  Tensor sources(TensorType{DType::kInt32, shape});
  std::ranges::fill(sources.mutable_values<int32_t>(), kFilled);
  WriteStrided(Numbered(args.input), sources, Strides(shape), Offset(before, Strides(shape)));
  return sources;
}

// Where the file has each table, by its contents and alignment.
using TableOffsets = std::map<std::pair<std::string_view, int64_t>, uint32_t>;

Status AppendKpuLayer(const Body& body, TableOffsets& earlier, Bytes& file) {
  if (!body.kpu) return InternalError("it is not a KPU layer");
  KILN_ASSIGN_OR_RETURN(const KpuRegisters registers, EncodeRegisters(body.kpu->config));
  Append(file, body.copy ? v3::kSendsResult : 0);
  const size_t args_at = file.size();
  Append(file, v3::KpuConvArgs{});
  const auto append_block = [&](ByteView block, int64_t alignment) {
    PadTo(file, alignment);
    AppendBytes(file, block);
    return Word(std::ssize(file) - std::ssize(block));
  };
  const auto table = [&](ByteView bytes, int64_t alignment) {
    const auto [entry, is_new] = earlier.try_emplace({AsText(bytes), alignment});
    return is_new ? entry->second = append_block(bytes, alignment) : entry->second;
  };
  // The vendor's v3 files align only the activation table in full.
  const KpuTables& tables = body.kpu->tables;
  const v3::KpuConvArgs args{body.copy ? At(*body.copy) : 0, append_block(AsBytes(registers), kBodyAlignment),
                             table(tables.weights, kTableAlignment / 2), table(tables.batch_norm, kTableAlignment / 2),
                             table(tables.activation, kTableAlignment)};
  std::memcpy(&file[args_at], &args, sizeof(args));
  return OkStatus();
}

class V3Writer {
 public:
  V3Writer(Plan& plan, const Profile& profile)
      : plan_(plan),
        can_fall_back_(profile.allows_v4),
        emulates_relu_(!profile.allows_v4 && profile.Any(&Firmware::drops_dense_activation)),
        shares_tables_(profile.shares_tables) {}

  StatusOr<Written> Run() {
    for (; step_ < plan_.steps.size(); ++step_) {
      Status status = WriteStep();
      if (cpu_run_ > v3::kLongestCpuRun) {
        status.Update(Unsupported("v3 runs CPU layers by recursion, and its stack may not hold %d in a row", cpu_run_));
      }
      if (absl::IsUnimplemented(status)) {
        const StepInfo& info = plan_.info.steps[step_];
        return Unsupported("%s, at node %s (%s)", Message(status), Quoted(info.name), info.op);
      }
      KILN_RETURN_IF_ERROR(status);
    }
    if (std::ranges::count(plan_.outputs, Buffer::kConstants, &Buffer::space) > 0) return Lacks("constant outputs");

    Bytes file = ToBytes(v3::Header{.eight_bit_weights = weight_bytes_ == 2 ? 0U : 1U,
                                    .layers = Word(std::ssize(bodies_)),
                                    .main_bytes = Word(RoundUp(plan_.info.memory[kMainSpace].bytes, kBodyAlignment)),
                                    .outputs = Word(std::ssize(plan_.outputs))});
    for (const Buffer& output : plan_.outputs) Append(file, v3::ByteRange{At(output), Word(output.bytes)});
    TableOffsets tables;
    return AppendBodies(std::move(file), bodies_, [&](const Body& body, Bytes& bytes) {
      if (!shares_tables_) tables.clear();
      return AppendKpuLayer(body, tables, bytes);
    });
  }

 private:
  template <Record... Fields>
  Bytes& Emit(LayerType type, const Fields&... fields) {
    ++cpu_run_;
    return bodies_.emplace_back(Body{step_, static_cast<uint32_t>(type), ToBytes(uint32_t{0}, fields...)}).bytes;
  }

  ByteView Constant(const Buffer& buffer) const {
    return ByteView(plan_.constants).subspan(buffer.offset, buffer.bytes);
  }

  // A new buffer filled with `value`, by a lookup table whose entries are all that value.
  Buffer Filled(int64_t bytes, uint8_t value) {
    const Buffer buffer = AddMainMemory(plan_, bytes);
    AppendBytes(Emit(LayerType::kRequantize, v3::VectorArgs{At(buffer), At(buffer), Word(bytes)}), Bytes(256, value));
    return buffer;
  }

  // Brings a constant into main memory, as the bias of a dense layer with zero weights. v3 has no constant operands.
  StatusOr<Buffer> InMain(const Buffer& buffer, DType dtype) {
    if (buffer.space != Buffer::kConstants) return buffer;
    if (can_fall_back_ || dtype != DType::kFloat32) return Lacks("constants");
    const Buffer zero = Filled(4, 0);
    const Buffer made = AddMainMemory(plan_, buffer.bytes);
    Bytes& body =
        Emit(LayerType::kFullyConnected, v3::FullyConnectedArgs{At(zero), At(made), 1, Word(buffer.bytes / 4)});
    body.resize(body.size() + buffer.bytes);
    AppendBytes(body, Constant(buffer));
    return made;
  }

  const Step& step() const { return plan_.steps[step_]; }
  const Buffer& in(size_t index = 0) const { return step().inputs[index]; }
  const Buffer& out() const { return step().outputs[0]; }
  DType from() const { return CommandOf(step())->from; }
  DType to() const { return CommandOf(step())->to; }

  Status WriteStep() {
    if (CommandOf(step()) == nullptr) return InternalError("its parts could not be placed end to end");
    return std::visit([this](const auto& work) { return this->Write(work); }, CommandOf(step())->work);
  }

  v3::VectorArgs Elements() const { return {At(in()), At(out()), Word(in().bytes / SizeOf(from()))}; }

  // ---- The KPU

  Status Write(const KpuWork& work) {
    Body body = KpuBody(plan_, step_, work, static_cast<uint32_t>(LayerType::kKpuConv));
    const KpuConfig& config = work.config;
    if (weight_bytes_ != 0 && weight_bytes_ != config.weight_bytes) return InternalError("weights of two widths");
    if (body.copy && config.output().height * config.output().width > kMaxDmaPixels)
      return Lacks("output DMA for a map of over 65536 pixels");
    weight_bytes_ = config.weight_bytes;
    cpu_run_ = 0;
    bodies_.push_back(std::move(body));
    return OkStatus();
  }

  // The vendor gave up output DMA over an unpublished fault, and its v3 examples use it only once the KPU is done.
  Status Write(const UploadWork& args) {
    if (downloaded_ && can_fall_back_) {
      return Unsupported("v3 would need output DMA in the middle of the model, which is unconfirmed on a board");
    }
    if (downloaded_) {
      plan_.info.steps[step_].notes.emplace_back("unconfirmed on a board: going back to the KPU after output DMA");
    }
    if (args.source.height * args.source.width == 1 && args.map.height == 4) {
      Emit(LayerType::kAddPadding, v3::VectorArgs{At(in()), Line(out()), Word(args.source.channels)});
      return OkStatus();
    }
    for (const auto& [dense, lines, map] : SplitUpload(step(), args)) {
      Emit(LayerType::kUpload,
           v3::MapArgs{At(dense), Line(lines), {Narrow(map.width), Narrow(map.height), Narrow(map.channels)}});
    }
    return OkStatus();
  }

  Status Write(const DownloadWork& /*work*/) {
    downloaded_ = true;
    return IsPartOfKpuLayer(plan_, step_) ? OkStatus() : Lacks("way out of KPU RAM except for a layer's whole result");
  }

  // ---- Arithmetic

  Status Write(const QuantizeWork& work) {
    Emit(LayerType::kQuantize, Elements(), ToV3(work.to));
    return OkStatus();
  }

  Status Write(const TableWork& /*work*/) {
    AppendBytes(Emit(LayerType::kRequantize, Elements()), Constant(in(1)));
    return OkStatus();
  }

  Status Write(const FunctionWork& work) {
    if (!work.is_logistic) return Lacks("function of floats except the sigmoid");
    Emit(LayerType::kLogistic, Elements());
    return OkStatus();
  }

  static Status Write(const ConvWork& /*work*/) { return Lacks("convolution on the CPU"); }
  static Status Write(const QuantizedConvWork& /*work*/) { return Lacks("convolution on the CPU"); }

  Status Write(const v4::SoftmaxArgs& args) {
    const uint32_t length = Word(args.row_length);
    for (uint32_t row = 0; row < Word(args.rows); ++row)
      Emit(LayerType::kSoftmax, v3::VectorArgs{At(in()) + 4 * row * length, At(out()) + 4 * row * length, length});
    return OkStatus();
  }

  // v3's softmax does not subtract a negative maximum, and so gives NaN if all logits are very low. Where that could
  // happen, all are raised by one constant here.
  Status Write(const DequantizeWork& work) {
    constexpr float kLowestSafeLogit = -60;
    const auto& [split, gives_logits, encodings] = work;
    const v3::VectorArgs vector = Elements();
    float shift = 0;
    for (const Encoding& encoding : encodings) {
      if (gives_logits) shift = std::max(shift, kLowestSafeLogit - ToV3(encoding).bias);
    }
    if (encodings.size() == 1) {
      Emit(LayerType::kDequantize, vector, ToV3(encodings[0], shift));
      return OkStatus();
    }
    Bytes& body = Emit(LayerType::kChannelwiseDequantize,
                       v3::ChannelArgs{vector.in, vector.out, Word(split.outer * split.size), Word(split.inner)});
    for (int64_t c = 0; c < split.outer * split.size; ++c) Append(body, ToV3(encodings[c % split.size], shift));
    return OkStatus();
  }

  StatusOr<v3::AddArgs> AddOperands(const v4::BinaryForm& form) {
    if (form.a != form.b) return Lacks("broadcasting");
    KILN_ASSIGN_OR_RETURN(const Buffer a, InMain(in(), from()));
    KILN_ASSIGN_OR_RETURN(const Buffer b, InMain(in(1), from()));
    return v3::AddArgs{At(a), At(b), At(out()), Word(a.bytes / SizeOf(from()))};
  }

  Status Write(const v4::BinaryArgs& args) {
    if (args.form.op != v4::BinaryOp::kAdd || args.clamp.min > -FLT_MAX || args.clamp.max < FLT_MAX) {
      return Lacks("arithmetic on floats except an add without a clamp");
    }
    KILN_ASSIGN_OR_RETURN(const v3::AddArgs add, AddOperands(args.form));
    Emit(LayerType::kAdd, add);
    return OkStatus();
  }

  // The runtime rounds a negative sum wrongly. Moving an operand by 2^16 in the direction of its multiplier keeps its
  // term positive, and raises the result by a whole number, which the output's offset takes off again.
  Status Write(const QuantizedBinaryWork& args) {
    constexpr int32_t kShift = 16;
    const bool subtracts = args.form.op == v4::BinaryOp::kSub;
    if (args.form.op != v4::BinaryOp::kAdd && !subtracts) return Lacks("arithmetic on bytes except add and subtract");
    if (std::max(args.a.scale, args.b.scale) / args.out.scale >= 1 << 12)
      return Lacks("add whose result's scale is 4096 times finer than an operand's");
    KILN_ASSIGN_OR_RETURN(const v3::AddArgs add, AddOperands(args.form));
    const auto operand = [&](const Encoding& encoding, int32_t sign) {
      const auto multiplier = static_cast<int32_t>(std::lround(std::ldexp(encoding.scale / args.out.scale, kShift)));
      return v3::Rescale{sign * (1 << kShift) - encoding.zero_point, sign * multiplier, 0};
    };
    const v3::Rescale a = operand(args.a, 1);
    const v3::Rescale b = operand(args.b, subtracts ? -1 : 1);
    Emit(LayerType::kQuantizedAdd,
         v3::QuantizedAddArgs{add, a, b, {args.out.zero_point - a.multiplier - std::abs(b.multiplier), 1, kShift}});
    return OkStatus();
  }

  // Emulates one side of a clamp, for firmware that drops a dense layer's ReLU. Quantising saturates at 0, so it gives
  // a base-256 digit of how far each value lies past `bound` in `direction`, which is then subtracted. Seven digits
  // cover 2^32 down to 2^-24. Values within the bound stay exact.
  void EmitBound(const Buffer& values, float bound, float direction) {
    const uint32_t count = Word(values.bytes / 4);
    const uint32_t digits = At(AddMainMemory(plan_, count));
    const uint32_t moves = At(AddMainMemory(plan_, values.bytes));
    for (int exponent = 24; exponent >= -24; exponent -= 8) {
      const float unit = std::ldexp(direction, exponent);
      Emit(LayerType::kQuantize, v3::VectorArgs{At(values), digits, count}, v3::Affine{unit, bound + unit / 2});
      Emit(LayerType::kDequantize, v3::VectorArgs{digits, moves, count}, v3::Affine{-unit, 0});
      Emit(LayerType::kAdd, v3::AddArgs{At(values), moves, At(values), count});
    }
  }

  Status Write(const MatMulWork& work) {
    using Activation = v3::FullyConnectedArgs::Activation;
    const auto& [each, bias, batches] = work;
    if (in(1).space != Buffer::kConstants || in().space == Buffer::kConstants || batches != 1) {
      return Lacks("product of two variable matrices");
    }
    if (each.rows != 1 && can_fall_back_) return Lacks("dense layer of several rows");
    const auto [low, high] = each.clamp;
    const Activation activation = low != 0 ? Activation::kNone : high == 6 ? Activation::kRelu6 : Activation::kRelu;
    if ((low != 0 && low > -FLT_MAX) || (activation != Activation::kRelu6 && high < FLT_MAX)) {
      return Lacks("clamp except ReLU and ReLU6");
    }
    KILN_ASSIGN_OR_RETURN(const Tensor weights,
                          Tensor::FromBytes({.shape = {each.depth, each.columns}}, Constant(in(1))));
    const Tensor by_output = Transposed(weights, {1, 0});
    for (int64_t row = 0; row < each.rows; ++row) {
      Bytes& body = Emit(LayerType::kFullyConnected,
                         v3::FullyConnectedArgs{At(in()) + Word(4 * row * each.depth),
                                                At(out()) + Word(4 * row * each.columns), Word(each.depth),
                                                Word(each.columns), emulates_relu_ ? Activation::kNone : activation});
      AppendBytes(body, by_output.bytes());
      AppendBytes(body, bias.bytes());
      if (cpu_run_ > v3::kLongestCpuRun) break;
    }
    if (emulates_relu_ && activation != Activation::kNone) EmitBound(out(), 0, -1);
    if (emulates_relu_ && activation == Activation::kRelu6) EmitBound(out(), 6, 1);
    return OkStatus();
  }

  Status Write(const PoolWork& work) {
    const v4::ReduceWindowArgs& pool = work.args;
    const v4::Window& w = pool.window;
    const bool mean = pool.op == v4::ReduceOp::kMean;
    if (w.dilation_y != 1 || w.dilation_x != 1) return Lacks("dilated pool");
    if (!mean && from() == DType::kFloat32) return Lacks("max pool of floats");
    Bytes& body = Emit(mean ? LayerType::kAveragePool : LayerType::kQuantizedMaxPool,
                       v3::PoolArgs{At(in()), At(out()), ToExtent(pool.input), ToExtent(work.result), w.size_x,
                                    w.size_y, w.stride_x, w.stride_y, w.pad_left, w.pad_top});
    if (mean) Append(body, uint32_t{0});  // An activation, which the runtime ignores.
    return OkStatus();
  }

  // Neighbouring reduced axes have been merged, so a mean over one run of axes is an average pool.
  Status Write(const v4::ReduceArgs& args) {
    if (args.op != v4::ReduceOp::kMean) return Lacks("reduction except the mean");
    const auto& [n, c, h, w] = args.input;
    if (args.output == v4::Shape4{n, c, h, 1}) {
      Emit(LayerType::kGlobalAveragePool, v3::GlobalPoolArgs{At(in()), At(out()), Word(w), Word(n * c * h)});
    } else if (args.output == v4::Shape4{n, c, 1, w}) {
      Emit(LayerType::kAveragePool,
           v3::PoolArgs{At(in()), At(out()), ToExtent(args.input), ToExtent(args.output), 1, h, 1, 1, 0, 0},
           uint32_t{0});
    } else {
      return Lacks("mean along axes that are not adjacent");
    }
    return OkStatus();
  }

  // ---- Data movement. There is no slice, pad or general transpose, but a concat copies any list of byte ranges.

  Status EmitRanges(std::span<const Buffer> ranges) {
    if (can_fall_back_ && std::ssize(ranges) > kMostRangesBeforeV4) {
      return Unsupported("v3 would have to copy %d ranges one by one", ranges.size());
    }
    Bytes& body = Emit(to() == DType::kFloat32 ? LayerType::kConcat : LayerType::kQuantizedConcat,
                       v3::ConcatArgs{At(out()), Word(std::ssize(ranges))});
    for (const Buffer& range : ranges) Append(body, v3::ByteRange{At(range), Word(range.bytes)});
    return OkStatus();
  }

  Status Write(const TakeWork& work) { return EmitRanges(TakenRanges(in(), work)); }
  Status Write(const v4::StridedSliceArgs& args) { return WriteMove(SourcesOf(args)); }

  Status Write(const v4::ResizeArgs& args) {
    if (args.mode != v4::ResizeArgs::Mode::kNearest) return Lacks("bilinear resize");
    Emit(to() == DType::kFloat32 ? LayerType::kResizeNearest : LayerType::kQuantizedResizeNearest,
         v3::ResizeArgs{At(in()), At(out()), ToExtent(args.input), args.width, args.height});
    return OkStatus();
  }

  Status Write(const ConcatWork& work) {
    const int64_t outer = work.args.outer;
    std::vector<Buffer> parts;
    for (const Buffer& input : step().inputs) {
      KILN_ASSIGN_OR_RETURN(parts.emplace_back(), InMain(input, from()));
    }
    std::vector<Buffer> ranges;
    for (int64_t i = 0; i < outer; ++i) {
      for (const Buffer& part : parts) ranges.push_back(Part(part, i * (part.bytes / outer), part.bytes / outer));
    }
    return EmitRanges(ranges);
  }

  // `sources` is as from SourcesOf, and padding is copied from `filler`. A gather of every 16th byte has a layer of its
  // own.
  Status WriteMove(const Tensor& sources, const Buffer& filler = {}) {
    const std::span<const int32_t> numbers = sources.values<int32_t>();
    const int64_t size = SizeOf(from());
    if (size == 1 && numbers.size() > 1 && numbers[0] != kFilled &&
        std::ranges::adjacent_find(numbers, [](int32_t a, int32_t b) { return b != a + 16; }) == numbers.end()) {
      Emit(LayerType::kRemovePadding,
           v3::VectorArgs{At(in()) + Word(numbers[0]), At(out()), Word(std::ssize(numbers))});
      return OkStatus();
    }
    std::vector<Buffer> ranges;
    for (size_t i = 0; i < numbers.size(); ++i) {
      const bool fills = numbers[i] == kFilled;
      const bool continues = i > 0 && fills == (numbers[i - 1] == kFilled) &&
                             (fills ? ranges.back().bytes < filler.bytes : numbers[i] == numbers[i - 1] + 1);
      if (!continues) ranges.push_back(fills ? Part(filler, 0, 0) : Part(in(), numbers[i] * size, 0));
      ranges.back().bytes += size;
    }
    return EmitRanges(ranges);
  }

  Status Write(const v4::PadArgs& args) {
    constexpr int64_t kFillerBytes = 512;
    if (std::count(args.value.begin(), args.value.begin() + SizeOf(to()), args.value[0]) != SizeOf(to())) {
      return Lacks("padding of floats with anything but zero");
    }
    return WriteMove(SourcesOf(args), Filled(kFillerBytes, args.value[0]));
  }

  // The flatten layer transposes one matrix of floats.
  Status Write(const v4::TransposeArgs& args) {
    const auto& [n, c, rows, columns] = args.input;
    if (to() != DType::kFloat32 || args.permutation != v4::Shape4{0, 1, 3, 2} || n * c > 16) {
      return WriteMove(Transposed(Numbered(args.input), v4::ToShape(args.permutation)));
    }
    for (uint32_t offset = 0; offset < in().bytes; offset += Word(4 * rows * columns)) {
      Emit(LayerType::kFlatten, v3::MapArgs{At(in()) + offset, At(out()) + offset, {columns, 1, rows}});
    }
    return OkStatus();
  }

  Plan& plan_;
  // With v4 to fall back on, the writer refuses what is slow in v3 or unlike the vendor's own v3 models.
  bool can_fall_back_, emulates_relu_, shares_tables_;
  size_t step_ = 0;
  std::vector<Body> bodies_;
  int64_t weight_bytes_ = 0;
  int64_t cpu_run_ = 0;
  bool downloaded_ = false;
};

}  // namespace

StatusOr<Written> WriteV3(Plan& plan, const Profile& profile) {
  KILN_RETURN_IF_ERROR(LeadInForV3(plan, profile));
  if (!profile.allows_v4 && profile.Any(&Firmware::is_maixpy)) ShowYoloGrid(plan);
  if (profile.shares_tables && profile.Any(&Firmware::is_maixpy))
    plan.info.notes.emplace_back("to save room its layers share tables, so on MaixPy use kpu.load, and not load_flash");
  return V3Writer(plan, profile).Run();
}

}  // namespace kiln::k210
