#pragma once

#include <optional>
#include <vector>

#include "kernels/cores/core.h"
#include "kiln/ir/target_settings.h"

namespace kiln::cpu {

/// What `--cpu` can name.
struct Microcontroller {
  std::string_view name;
  kernels::CoreKind core;
  bool may_have_fpu = true;

  bool operator==(const Microcontroller&) const = default;
};

struct CpuOptions {
  enum class Arithmetic : uint8_t { kFloat, kInteger };

  static const std::vector<Option<CpuOptions>>& Table();
  /// The values must have been checked against the table.
  static CpuOptions Of(const OptionValues& values) { return ReadOptions(Table(), values).value(); }
  static CpuOptions Of(const TargetSettings& settings) { return Of(settings.options); }

  bool uses_integers() const { return arithmetic ? *arithmetic == Arithmetic::kInteger : cpu.has_value(); }
  kernels::CoreKind core() const { return cpu ? cpu->core : kernels::CoreKind::kPlain; }

  std::optional<Microcontroller> cpu;
  std::optional<Arithmetic> arithmetic;
  std::optional<int64_t> flash_limit, stack_limit;
  bool external_weights = false, self_test = false;
};

}  // namespace kiln::cpu
