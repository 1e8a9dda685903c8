// The subcommands of `kiln`. Results go to stdout and progress to stderr.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kiln/base/similarity.h"
#include "kiln/driver/options.h"
#include "kiln/pipeline/image.h"
#include "kiln/runtime/program.h"

namespace kiln::cli {

/// The command line. Each subcommand uses a part of it.
struct Arguments {
  std::string file;
  std::vector<std::string> inputs;
  std::string output;
  std::vector<std::string> data_sets;
  std::string reference;
  std::vector<std::string> reports;
  std::string labels;
  std::string draw;
  LoadOptions load;
  std::vector<std::string> settings;
  std::optional<int64_t> label_offset;
  std::optional<double> threshold_db;
  uint64_t seed = 1;
  size_t graphs = 200;
  int threads = 1;
  bool profile = false;
  bool json = false;

  CompileOptions options;
  bool has_options = false;
};

Status CompileCommand(const Arguments& arguments);
Status ConfigCommand(const Arguments& arguments);
Status InfoCommand(const Arguments& arguments);
Status TargetsCommand(const Arguments& arguments);
Status OperatorsCommand(const Arguments& arguments);
Status OptionsCommand(const Arguments& arguments);
Status SchemaCommand(const Arguments& arguments);
Status RunCommand(const Arguments& arguments);
Status EvalCommand(const Arguments& arguments);
Status CompareCommand(const Arguments& arguments);
Status CheckCommand(const Arguments& arguments);
Status BenchCommand(const Arguments& arguments);

/// The picture behind the first input: the decoded file or, for a .npy or .bin, the camera frame that it holds.
StatusOr<Image> PictureOf(const std::string& path, const TensorInfo& input, const Tensor& given);

/// Whether the program is for another machine, and runs here in a simulator.
inline bool IsSimulated(const NetInfo& info) {
  const StatusOr<const Target*> target = FindTarget(info.target);
  return target.ok() && !(*target)->runs_on_host && info.stage == Name(Stage::kGenerated);
}

/// Whether it can be read as one score for each class.
inline bool IsVector(const Shape& shape) { return shape.empty() || std::ranges::max(shape) == ElementCount(shape); }

/// Such an output is taken to be classes or positions, as from an arg-max, and not scores.
inline bool HoldsIndices(const TensorType& type) {
  return !type.quantization && (type.dtype == DType::kInt32 || type.dtype == DType::kInt64);
}

/// The indices of up to `count` of the largest elements, largest first. A tie goes to the lower index, and NaN comes
/// last.
std::vector<int64_t> TopIndices(std::span<const float> scores, size_t count);

}  // namespace kiln::cli
