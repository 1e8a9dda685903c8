// CPU feature detection: what this processor has and the operating system enables.
#pragma once

namespace kiln::kernels {

struct Processor {
  bool avx2, fma, f16c, avx512f, avx512bw, avx512dq, avx512vl, avx512vnni;  // x86-64
  bool dotprod;                                                             // AArch64
};

const Processor& ThisProcessor();

/// Leaves the core to its other hardware thread for a moment.
void PauseInSpinLoop();

}  // namespace kiln::kernels
