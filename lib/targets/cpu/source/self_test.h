// A stored input with its outputs, by which firmware can tell that its build of the model is sound.
#pragma once

#include "targets/cpu/source/interface.h"

namespace kiln::cpu {

struct SelfTest {
  /// Runs the plan on this machine.
  static StatusOr<SelfTest> Of(const Plan& plan);

  std::string EntryPoint(const Plan& plan, const Interface& interface) const;

  /// Each input is its pattern, repeated.
  std::vector<Tensor> patterns, outputs;
};

}  // namespace kiln::cpu
