// What a compile did, for people and for tools. docs/inspecting.md lists the keys.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kiln/driver/compile.h"

namespace kiln {

/// The median microseconds of each step on this computer, over a fraction of a second. Empty unless the artifact is a
/// finished program for the default target, and runs.
std::vector<double> TimeSteps(const Artifact& artifact);

/// The NetInfo, and also what each step reads, where each buffer lies, and what quantisation lost. `step_us` is empty,
/// or from TimeSteps.
std::string ReportJson(const Artifact& artifact, std::span<const double> step_us = {});

/// The same as one page, which needs no other file and no network.
std::string ReportHtml(const Artifact& artifact, std::span<const double> step_us = {}, const std::string& title = "");

/// The multiply-accumulates of the layers that were kept in float.
int64_t FloatMacs(const QuantizationLoss& report, const NetInfo& info);

}  // namespace kiln
