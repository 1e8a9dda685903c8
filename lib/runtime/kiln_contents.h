// A .kiln file with more than one size: a plan for each, or the model from which to make them.
#pragma once

#include <functional>

#include "kiln/base/file.h"
#include "kiln/runtime/kiln_file.h"

namespace kiln {

struct KilnContents {
  std::vector<Plan> plans;
  /// The constants of all plans. They lie in the file or, if upgrading an old one added some, in its one plan.
  ByteView constants;

  /// If there are no plans: the description at some size, the options as JSON, and the model.
  NetInfo info;
  std::string_view options;
  ByteView model;
};

StatusOr<KilnContents> ReadKilnContents(ByteView file);

/// The plans' constants must be in Plan::tensors. Equal ones are stored once.
Bytes WriteKilnFile(std::span<const Plan> plans);
Bytes WriteKilnFile(const NetInfo& info, std::string_view options, ByteView model);

/// The compiler registers one of these, so that the runtime can make a plan for a new input size.
struct Specializer {
  /// Its plans have Plan::tensors, and those that come from the same weights have the same origin.
  using Planner = std::function<StatusOr<Plan>(std::span<const Dimension>)>;
  std::function<StatusOr<Planner>(const MappedFile& model, std::string_view options)> open;
};

}  // namespace kiln
