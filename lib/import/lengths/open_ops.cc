// Each op of the IR on open operands. It runs on the tensors at their capacity, after masking any don't-care elements
// that could affect the result.
#include <algorithm>
#include <cmath>

#include "import/decompose.h"
#include "import/lengths/lengths.h"

namespace kiln {
namespace {

Status CannotVary(const Op& op, int64_t axis) {
  return Unsupported("the length of axis %d depends on the data, and Kiln's op %s cannot work along such an axis", axis,
                     op.name());
}

// The identity element of a reduction.
Built Neutral(ModelBuilder& builder, Reduce::Kind kind, Value* like) {
  using enum Reduce::Kind;
  if (kind != kMin && kind != kMax) return builder.ScalarLike(kind == kProduct ? 1 : 0, like);
  const DType dtype = like->type().Real().dtype;
  if (dtype == DType::kBool) return builder.ScalarLike(kind == kMin ? 1 : 0, like);
  return builder.Cast(builder.Scalar(kind == kMin ? INFINITY : -INFINITY), dtype);  // An integer saturates.
}

class OpenNode {
 public:
  OpenNode(ModelBuilder& builder, const Op& op, const Values& operands)
      : builder_(builder), op_(op), operands_(operands), wholes_(operands) {
    for (size_t i = operands.size(); i-- > 0;) {
      if (Open(i) == nullptr) continue;
      first_ = *Open(i);
      wholes_[i] = first_.whole;
    }
  }

  Built Add() {
    if (op_.info().elementwise) return Elementwise();
    if (const auto* concat = op_.as<Concat>()) return concat->axis == first_.axis ? Appended() : SideBySide();
    if (const auto* gather = op_.as<Gather>()) return Gathered(gather->axis);
    if (op_.as<Scatter>() != nullptr) return Scattered();
    if (op_.as<SelectBoxes>() != nullptr) return Selected();
    if (op_.as<RoiAlign>() != nullptr) return Aligned();
    const bool only_first =
        Open(0) != nullptr && std::ranges::equal(std::span(operands_).subspan(1), std::span(wholes_).subspan(1));
    if (!only_first) return CannotVary(op_, first_.axis);
    if (const auto* transpose = op_.as<Transpose>(); transpose != nullptr) {
      KILN_ASSIGN_OR_RETURN(Value* result, OnWholes());
      return builder_.Opened(result, Inverse(transpose->permutation)[first_.axis], first_.length);
    }
    if (op_.as<Reshape>() != nullptr) return Reshaped();
    KILN_ASSIGN_OR_RETURN(Value* result, OnWholes());
    return LeavesAxisAlone() ? builder_.Opened(result, first_.axis, first_.length) : AlongTheAxis();
  }

 private:
  const OpenAxis* Open(size_t operand) const { return builder_.OpenAxisOf(operands_[operand]); }
  Built OnWholes() { return builder_.Add(op_, wholes_); }
  int64_t Capacity(size_t operand) const { return operands_[operand]->shape()[first_.axis]; }

  Status Fill(size_t operand, int64_t axis, int64_t size, const Built& fill) {
    if (Open(operand) != nullptr && Open(operand)->axis != axis) return CannotVary(op_, Open(operand)->axis);
    KILN_ASSIGN_OR_RETURN(wholes_[operand], Filled(builder_, operands_[operand], axis, size, fill));
    return OkStatus();
  }

  Status ExpectOneAxis() const {
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (Open(i) != nullptr && Open(i)->axis != first_.axis) return TwoAxesVary();
      KILN_RETURN_IF_ERROR(ExpectRank(operands_[i]->type(), first_.whole->type().rank(), "operand"));
    }
    return OkStatus();
  }

  // Whether each index along the open axis is computed alone, and stays where it is.
  bool LeavesAxisAlone() const {
    const int64_t axis = first_.axis;
    const auto is_elsewhere = [&](const auto* along) { return along != nullptr && along->axis != axis; };
    if (const auto* slice = op_.as<Slice>()) return slice->shape[axis] == Capacity(0) && slice->step[axis] == 1;
    if (const auto* pad = op_.as<Pad>()) return pad->before[axis] == 0 && pad->after[axis] == 0;
    if (const auto* reduce = op_.as<Reduce>()) return std::ranges::count(reduce->axes, axis) == 0;
    if (op_.as<MatMul>() != nullptr) return axis == 1 || (axis == 0 && wholes_[1]->shape()[0] == 1);
    if (op_.info().has_weights || op_.as<Pool2D>() != nullptr) return axis == 0;
    return op_.as<Expand>() != nullptr || op_.as<Reinterpret>() != nullptr || is_elsewhere(op_.as<Take>()) ||
           is_elsewhere(op_.as<Resample>()) || is_elsewhere(op_.as<Softmax>()) || is_elsewhere(op_.as<LayerNorm>()) ||
           is_elsewhere(op_.as<TopIndices>());
  }

  Built AlongTheAxis() {
    const int64_t axis = first_.axis;
    if (const auto* reduce = op_.as<Reduce>()) {
      KILN_RETURN_IF_ERROR(Fill(0, axis, Capacity(0), Neutral(builder_, reduce->kind, wholes_[0])));
      if (reduce->kind != Reduce::Kind::kMean) return OnWholes();
      if (!IsFloat(wholes_[0]->type().Real().dtype)) return CannotVary(op_, axis);
      const Expr length = Expr(builder_, first_.length).As(wholes_[0]->type().Real().dtype);
      return Expr(builder_, OnWholes()) * (Capacity(0) / length);
    }
    if (const auto* top = op_.as<TopIndices>()) {  // Equal elements keep their order, and NaN counts as the largest.
      const bool takes_nan = !top->largest && IsFloat(wholes_[0]->type().Real().dtype);
      KILN_RETURN_IF_ERROR(
          Fill(0, axis, Capacity(0),
               takes_nan ? builder_.ScalarLike(NAN, wholes_[0])
                         : Neutral(builder_, top->largest ? Reduce::Kind::kMax : Reduce::Kind::kMin, wholes_[0])));
      return OnWholes();
    }
    if (op_.as<Softmax>() == nullptr) return CannotVary(op_, axis);
    KILN_RETURN_IF_ERROR(Fill(0, axis, Capacity(0), builder_.Scalar(-INFINITY)));
    return builder_.Opened(OnWholes(), axis, first_.length);
  }

  // The axes before the open one must keep their product, so that the elements in use stay in front.
  Built Reshaped() {
    KILN_ASSIGN_OR_RETURN(Value* result, OnWholes());
    const AxisSplit from = SplitAtAxis(wholes_[0]->shape(), first_.axis);
    for (int64_t axis = 0; axis < result->type().rank(); ++axis) {
      const AxisSplit to = SplitAtAxis(result->shape(), axis);
      if (to.outer != from.outer || to.size == 1 || to.inner == 0) continue;
      const Expr elements = Expr(builder_, first_.length) * from.inner, length = elements / to.inner;
      KILN_ASSIGN_OR_RETURN(const Value* remainder, elements - length * to.inner);
      if (KnownLength(remainder) == 0) return builder_.Opened(result, axis, length);
    }
    return CannotVary(op_, first_.axis);
  }

  // Two lengths must be equal at run time, or one must be 1 and broadcast.
  Built Elementwise() {
    KILN_RETURN_IF_ERROR(ExpectOneAxis());
    const int64_t axis = first_.axis;
    Expr length(builder_, first_.length);
    int64_t capacity = first_.whole->shape()[axis];
    bool are_alike = true;
    for (size_t i = 0; i < operands_.size(); ++i) {
      const bool is_table = Capacity(i) == capacity && !builder_.is_in_elementwise_node;
      if (Open(i) != nullptr ? Open(i)->length == first_.length : Capacity(i) == 1 || is_table) continue;
      are_alike = false;
      const Expr other = LengthOf(builder_, operands_[i], axis);
      length = Where(Equal(other, 1), length, other);
    }
    for (size_t i = 0; i < operands_.size(); ++i) capacity = std::max(capacity, Capacity(i));
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (Capacity(i) == 1 || (are_alike && Capacity(i) == capacity)) continue;
      const Expr last = Max(LengthOf(builder_, operands_[i], axis) - 1, 0);
      KILN_ASSIGN_OR_RETURN(wholes_[i],
                            Expr(builder_, wholes_[i]).At(Min({builder_, Iota(builder_, {capacity})}, last), axis));
    }
    const auto* binary = op_.as<Binary>();
    if (binary != nullptr && (binary->kind == Binary::Kind::kDiv || binary->kind == Binary::Kind::kRemainder) &&
        IsInteger(wholes_[1]->type().Real().dtype) && Open(1) != nullptr) {
      KILN_ASSIGN_OR_RETURN(wholes_[1], Filled(builder_, builder_.Opened(wholes_[1], axis, length), axis, capacity,
                                               builder_.ScalarLike(1, wholes_[1])));
    }
    return are_alike ? builder_.Opened(OnWholes(), axis, length) : WithLength(builder_, OnWholes(), axis, length);
  }

  // A concat along another axis, so all have one length. The least capacity is enough for it.
  Built SideBySide() {
    KILN_RETURN_IF_ERROR(ExpectOneAxis());
    size_t least = 0;
    for (size_t i = 1; i < operands_.size(); ++i) least = Capacity(i) < Capacity(least) ? i : least;
    for (Value*& whole : wholes_) {
      KILN_ASSIGN_OR_RETURN(whole, SliceAxis(builder_, whole, first_.axis, 0, Capacity(least)));
    }
    return Open(least) != nullptr ? builder_.Opened(OnWholes(), first_.axis, Open(least)->length) : OnWholes();
  }

  // A concat along the open axis. It leaves gaps, which a gather closes.
  Built Appended() {
    KILN_RETURN_IF_ERROR(ExpectOneAxis());
    const int64_t axis = first_.axis;
    KILN_ASSIGN_OR_RETURN(Value* joined, OnWholes());
    Expr total(builder_, Iota(builder_, {}));
    Values used;
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Expr length = LengthOf(builder_, operands_[i], axis);
      total = total + length;
      KILN_ASSIGN_OR_RETURN(used.emplace_back(), Expr(builder_, Iota(builder_, {Capacity(i)})) < length);
    }
    if (std::equal(operands_.begin(), operands_.end() - 1, wholes_.begin()))
      return builder_.Opened(joined, axis, total);
    const Built order = builder_.Add(TopIndices{0, joined->shape()[axis]}, {builder_.Add(Concat{0}, used)});
    return builder_.Opened(Expr(builder_, joined).At(order, axis), axis, total);
  }

  Built Gathered(int64_t axis) {
    const OpenAxis *data = Open(0), *indices = Open(1);
    Expr picks(builder_, operands_[1]);
    if (data != nullptr && data->axis == axis) {
      // An index beyond the length must fail as one beyond the capacity does.
      const Expr length(builder_, data->length), given = picks.As(DType::kInt64);
      const Expr from_start = Where(given < 0, given + length, given);
      picks = Where(Min(-1 < from_start, from_start < length), from_start, kMaxTensorBytes);
      data = nullptr;
    }
    if (data != nullptr && indices != nullptr) return TwoAxesVary();
    KILN_ASSIGN_OR_RETURN(
        wholes_[1], indices == nullptr ? Built(picks)
                                       : Filled(builder_, picks, indices->axis, operands_[1]->shape()[indices->axis]));
    if (indices != nullptr) return builder_.Opened(OnWholes(), axis + indices->axis, indices->length);
    if (data == nullptr) return OnWholes();
    return builder_.Opened(OnWholes(), data->axis + (data->axis > axis ? wholes_[1]->type().rank() - 1 : 0),
                           data->length);
  }

  Built Scattered() {
    KILN_RETURN_IF_ERROR(ExpectAxis(operands_[1]->type(), 0));
    if (Open(0) != nullptr && Open(0)->axis != 0) return CannotVary(op_, Open(0)->axis);
    const int64_t count = operands_[1]->shape()[0];
    KILN_RETURN_IF_ERROR(Fill(1, 0, count, builder_.ScalarLike(-1, wholes_[1])));
    KILN_RETURN_IF_ERROR(Fill(2, 0, count, nullptr));
    return Open(0) != nullptr ? builder_.Opened(OnWholes(), 0, Open(0)->length) : OnWholes();
  }

  Built Selected() {
    KILN_RETURN_IF_ERROR(ExpectRank(operands_[1]->type(), 3, "scores"));
    KILN_RETURN_IF_ERROR(Fill(0, 1, operands_[1]->shape()[2], nullptr));
    KILN_RETURN_IF_ERROR(Fill(1, 2, operands_[1]->shape()[2], builder_.Scalar(NAN)));
    return OnWholes();
  }

  Built Aligned() {
    if (Open(0) != nullptr || Open(1) == nullptr) return CannotVary(op_, first_.axis);
    for (const size_t i : {1, 2}) KILN_RETURN_IF_ERROR(Fill(i, 0, Capacity(1), nullptr));
    return builder_.Opened(OnWholes(), 0, first_.length);
  }

  ModelBuilder& builder_;
  const Op& op_;
  const Values& operands_;
  Values wholes_;
  OpenAxis first_{};  // Of the first operand that is open.
};

}  // namespace

Built AddWithLengths(ModelBuilder& builder, const Op& op, const Values& operands) {
  return OpenNode(builder, op, operands).Add();
}

}  // namespace kiln
