#pragma once

#include <chrono>
#include <string>

#include "boundary.h"
#include "kiln/driver/compile.h"

namespace kiln::capi {

/// The caller's kiln_callbacks for the length of one compile.
class Callbacks {
 public:
  /// `given` may be null.
  static StatusOr<Callbacks> From(const kiln_callbacks* given);

  /// They refer to this object.
  CompileHooks Hooks();
  void Tell(const Diagnostic& diagnostic) const;
  /// Tells what only the result shows: why steps left a device, and that all is done.
  void Finish(const NetInfo& info);

 private:
  void Progress(const std::string& stage, double fraction);
  bool IsCancelled();
  StatusOr<std::vector<Tensor>> ReadSample(size_t index) const;

  kiln_callbacks given_{};
  double fraction_ = 0;
  std::chrono::steady_clock::time_point next_poll_;
};

/// In describe.cc, with the rest of the JSON.
std::string ToJson(const Diagnostic& diagnostic);

}  // namespace kiln::capi
