#include <algorithm>

#include "runtime/k210/simulator.h"

namespace kiln::k210::v4 {

Status RunConcat(ByteReader& body, Board& board) {
  const auto out = body.Read<MemoryRange>();
  const auto args = body.Read<ConcatArgs>();
  const std::vector<MemoryRange> ranges = body.ReadArray<MemoryRange>(args.inputs);
  const std::vector<uint32_t> sizes = body.ReadArray<uint32_t>(args.inputs);
  int64_t total = 0;
  for (const uint32_t size : sizes) total += size;
  KILN_ASSIGN_OR_RETURN(Tensor result, NewResult(out, {DType::kUInt8, {args.outer, total, args.inner_bytes}}));

  int64_t position = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(const Tensor part,
                          board.Read(ranges[i], {DType::kUInt8, {args.outer, sizes[i], args.inner_bytes}}));
    WriteStrided(part, result, Strides(result.shape()), position * args.inner_bytes);
    position += sizes[i];
  }
  return board.Write(out, result.bytes());
}

// The vendor's runtime copies whole floats, whatever the element type.
Status RunMemoryCopy(ByteReader& body, Board& board) {
  auto [in, out] = body.Read<std::array<MemoryRange, 2>>();
  in.size -= in.size % 4;
  out.size = std::min(out.size, in.size);
  KILN_ASSIGN_OR_RETURN(const Tensor data, board.Read(in, DType::kUInt8));
  return board.Write(out, data.bytes());
}

Status RunPad(ByteReader& body, Board& board) {
  const auto [in, out, args] = body.Read<OneInput<PadArgs>>();
  const DType dtype = ToDType(in.element);
  KILN_ASSIGN_OR_RETURN(const Tensor input, board.Read(in, {dtype, ToShape(args.input)}));
  Shape shape(4), kept(4), from(4), to(4);
  for (size_t axis = 0; axis < 4; ++axis) {
    const int64_t before = args.amounts[axis][0];
    const int64_t after = args.amounts[axis][1];
    shape[axis] = args.input[axis] + before + after;
    from[axis] = std::max<int64_t>(-before, 0);
    to[axis] = std::max<int64_t>(before, 0);
    kept[axis] = args.input[axis] - from[axis] + std::min<int64_t>(after, 0);
  }
  KILN_ASSIGN_OR_RETURN(Tensor result, NewResult(out, {dtype, shape}));
  const std::span<uint8_t> bytes = result.mutable_bytes();
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = args.value[i % SizeOf(dtype)];
  if (std::ranges::min(kept) > 0) {
    const Shape strides = Strides(input.shape());
    WriteStrided(ReadStrided(input, kept, strides, Offset(from, strides)), result, Strides(shape),
                 Offset(to, Strides(shape)));
  }
  return board.Write(out, bytes);
}

Status RunStridedSlice(ByteReader& body, Board& board) {
  const auto [in, out, args] = body.Read<OneInput<StridedSliceArgs>>();
  KILN_ASSIGN_OR_RETURN(const Tensor input, board.Read(in, {ToDType(in.element), ToShape(args.input)}));
  Shape shape(4);
  Shape strides = Strides(input.shape());
  for (size_t axis = 0; axis < 4; ++axis) {
    const int64_t begin = args.begin[axis];
    const int64_t step = args.step[axis];
    shape[axis] = step == 0 ? 0 : CeilDiv(step > 0 ? args.end[axis] - begin : begin - args.end[axis], std::abs(step));
    const int64_t last = begin + (shape[axis] - 1) * step;
    if (shape[axis] <= 0 || std::min(begin, last) < 0 || std::max(begin, last) >= args.input[axis]) {
      return Invalid("the slice is empty or leaves axis %d", axis);
    }
    strides[axis] *= step;
  }
  return board.Write(out,
                     ReadStrided(input, shape, strides, Offset(ToShape(args.begin), Strides(input.shape()))).bytes());
}

Status RunTranspose(ByteReader& body, Board& board) {
  const auto [in, out, args] = body.Read<OneInput<TransposeArgs>>();
  KILN_ASSIGN_OR_RETURN(const Tensor input, board.Read(in, {ToDType(in.element), ToShape(args.input)}));
  if (!IsPermutation(ToShape(args.permutation))) return Invalid("its permutation does not list each axis once");
  return board.Write(out, Transposed(input, ToShape(args.permutation)).bytes());
}

}  // namespace kiln::k210::v4
