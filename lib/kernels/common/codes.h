// The element types and functions that kernels take. Each is spelt as the IR names it.
#pragma once

#include "kernels/common/definition.h"

namespace kiln::kernels {

KILN_ENUM(Element, kFloat32, kUInt8, kInt8, kInt16, kInt32, kInt64, kBool, kFloat64, kUInt16, kUInt32, kUInt64)
KILN_ENUM(BinaryOp, kAdd, kSub, kMul, kDiv, kMin, kMax, kPRelu, kRemainder, kPow)
KILN_ENUM(BitwiseOp, kAnd, kOr, kXor, kShiftLeft, kShiftRight)
KILN_ENUM(CompareOp, kEqual, kNotEqual, kLess, kLessOrEqual)
KILN_ENUM(ReduceOp, kSum, kMean, kProduct, kMin, kMax)
KILN_ENUM(UnaryOp, kClamp, kAbs, kNeg, kSign, kFloor, kCeil, kRound, kExp, kLog, kSqrt, kErf, kSin, kCos, kTan, kAsin,
          kAcos, kAtan, kSinh, kCosh, kTanh, kAsinh, kAcosh, kAtanh, kSigmoid, kSoftplus, kSilu, kHardSwish, kGelu,
          kGeluTanh, kLog1p, kExpm1)

static constexpr int SizeOf(Element element) {
  return element == Element::kInt64 || element == Element::kUInt64 || element == Element::kFloat64   ? 8
         : element == Element::kInt32 || element == Element::kUInt32 || element == Element::kFloat32 ? 4
         : element == Element::kInt16 || element == Element::kUInt16                                 ? 2
                                                                                                     : 1;
}

static constexpr bool IsFloat(Element element) { return element == Element::kFloat32 || element == Element::kFloat64; }

static constexpr bool IsElementSize(int bytes) { return bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8; }

static constexpr bool IsActivation(UnaryOp op) {
  return op == UnaryOp::kSigmoid || op == UnaryOp::kSilu || op == UnaryOp::kHardSwish || op == UnaryOp::kGelu ||
         op == UnaryOp::kGeluTanh || op == UnaryOp::kTanh;
}

}  // namespace kiln::kernels
