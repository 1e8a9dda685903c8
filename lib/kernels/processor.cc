#include "kernels/processor.h"

#include <array>
#include <cstdint>

#include "kernels/isa/x86.h"

#if defined(KILN_X86) && defined(_MSC_VER)
#include <intrin.h>
#elif defined(KILN_X86)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace kiln::kernels {
namespace {

#ifdef KILN_X86

struct CpuId {
  explicit CpuId(int leaf) {
#ifdef _MSC_VER
    __cpuidex(reinterpret_cast<int*>(registers.data()), leaf, 0);
#else
    __cpuid_count(leaf, 0, registers[0], registers[1], registers[2], registers[3]);
#endif
  }
  bool Ebx(int bit) const { return (registers[1] >> bit & 1) != 0; }
  bool Ecx(int bit) const { return (registers[2] >> bit & 1) != 0; }

  std::array<uint32_t, 4> registers{};
};

// XCR0 tells which registers the operating system saves when it switches threads.
[[gnu::target("xsave")]] bool SystemSaves(uint64_t registers) { return (_xgetbv(0) & registers) == registers; }

Processor Detect() {
  constexpr int kHasXgetbv = 27;
  constexpr uint64_t kYmm = 0x06, kZmm = 0xE6;
  const CpuId basic(1);
  if (CpuId(0).registers[0] < 7 || !basic.Ecx(kHasXgetbv) || !SystemSaves(kYmm)) return {};
  const CpuId extended(7);
  const bool has_zmm = SystemSaves(kZmm);
  return {.avx2 = extended.Ebx(5),
          .fma = basic.Ecx(12),
          .f16c = basic.Ecx(29),
          .avx512f = has_zmm && extended.Ebx(16),
          .avx512bw = has_zmm && extended.Ebx(30),
          .avx512dq = has_zmm && extended.Ebx(17),
          .avx512vl = has_zmm && extended.Ebx(31),
          .avx512vnni = has_zmm && extended.Ecx(11)};
}

#elif defined(__aarch64__) && defined(__linux__)
Processor Detect() { return {.dotprod = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0}; }
#elif defined(__ARM_FEATURE_DOTPROD)  // Every Mac with an Arm processor.
Processor Detect() { return {.dotprod = true}; }
#else
Processor Detect() { return {}; }
#endif

}  // namespace

const Processor& ThisProcessor() {
  static const Processor kProcessor = Detect();
  return kProcessor;
}

void PauseInSpinLoop() {
#ifdef KILN_X86
  _mm_pause();
#endif
}

}  // namespace kiln::kernels
