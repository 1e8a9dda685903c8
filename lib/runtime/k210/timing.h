// Estimates of time on a board, with the KPU and the CPU at 400 MHz. The KPU's formula and the rates marked "logged"
// are fitted to logs that board owners have published. The other rates are assumed. Kiln has measured none of them.
#pragma once

#include <cstdint>

#include "runtime/k210/kpu.h"

namespace kiln::k210 {

/// One KPU layer, without any copy of its result. Time follows lines and not pixels, and 3x3 costs what 1x1 does.
double KpuMicroseconds(const KpuConfig& config);

/// What the CPU does, by what it costs.
enum class CpuWork : uint8_t {
  kOutputDma,    // Each byte that a v3 layer sends to main memory. Logged.
  kDownload,     // Each byte that a v4 layer copies out of KPU RAM. Logged.
  kUpload,       // Each byte copied into KPU RAM. Logged.
  kRearrange,    // Each element written by a pad, slice, transpose or resize.
  kCopy,         // Each element of a concat or a memory copy.
  kConvert,      // Each element of a quantise, dequantise (logged), table lookup or v3 float add.
  kPoolTap,      // Each tap of a pool or a reduction.
  kArithmetic,   // Each element of any other binary (logged) or unary op, softmax or logistic.
  kMultiplyAdd,  // Each one of a convolution or matrix product.
};

double CpuMicroseconds(CpuWork work, int64_t count);

}  // namespace kiln::k210
