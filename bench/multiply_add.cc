// The most that one core can do: float multiply-adds that wait for neither memory nor each other.
#include <benchmark/benchmark.h>

namespace {

constexpr int kSums = 12;
constexpr int kRounds = 1 << 16;

// Gives the number of multiply-adds. This file is built with contraction on, so each is one instruction.
template <class Vector>
[[gnu::always_inline]] inline double Spin() {
  float start = 1;
  benchmark::DoNotOptimize(start);
  Vector sums[kSums];
  for (int i = 0; i < kSums; ++i) sums[i] = Vector{} + start * static_cast<float>(i);
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * 0.5F + start;
  }
  Vector total = {};
  for (const Vector& sum : sums) total += sum;
  benchmark::DoNotOptimize(&total);
  return 1.0 * kRounds * kSums * sizeof(Vector) / sizeof(float);
}

#ifdef __x86_64__
[[gnu::target("avx512f")]] double SpinAvx512() { return Spin<float __attribute__((vector_size(64)))>(); }
[[gnu::target("avx2,fma")]] double SpinAvx2() { return Spin<float __attribute__((vector_size(32)))>(); }
#endif

double SpinWidest() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return SpinAvx512();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return SpinAvx2();
#endif
  return Spin<float __attribute__((vector_size(16)))>();
}

void MultiplyAdd(benchmark::State& state) {
  double count = 0;
  for ([[maybe_unused]] auto iteration : state) count += SpinWidest();
  state.counters["MAC/s"] = {count, benchmark::Counter::kIsRate};
}

BENCHMARK(MultiplyAdd)->Threads(1)->Threads(2)->UseRealTime()->Unit(benchmark::kMicrosecond);

}  // namespace
