#include <cmath>
#include <cstdio>

#include <CLI/CLI.hpp>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "kiln/base/system.h"
#include "kiln/base/text.h"
#include "ncc.h"

namespace kiln::ncc {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

// The two versions' flags do not clash, so one list holds them all, and the first plain word tells the version.
class CommandLine {
 public:
  CommandLine() {
    app_.allow_windows_style_options(false);
    app_.option_defaults()->take_last();
    app_.add_option("WORDS", words_, "compile MODEL KMODEL, or infer KMODEL FOLDER. For 0.1, leave out the first word")
        ->take_all();
    app_.add_flag("-v,--version", version_, "Print the version");
    app_.add_option("-i,--input-format", input_format_, "tflite, onnx or caffe, or for 0.1's inference k210model");
    app_.add_option("--input-prototxt", arguments_.prototxt, "The network of a Caffe model, in place of its own");
    app_.add_option("-o,--output-format", output_format_, "kmodel, or for 0.1 k210model or inference");
    Choice("-t,--target", target_, {"k210", "cpu"}, "cpu leaves the KPU unused");
    app_.add_option("--dataset", arguments_.dataset, "A sample, or a folder tree of them");
    Choice("--dataset-format", dataset_format_, {"image", "raw"}, "Raw files are NCHW, with no header");
    Choice("--inference-type", inference_type_, {"uint8", "float"}, "float leaves the KPU unused");
    Choice("--input-type", input_type_, {"default", "uint8", "float"}, "By default, the inference type");
    app_.add_option("--input-mean", arguments_.mean, "real = (pixel / 255 - mean) / std");
    app_.add_option("--input-std", arguments_.deviation, "See --input-mean");
    app_.add_option("--postprocess", postprocess_, "The input's scaling: 0to1, n1to1 or mean:M,std:S");
    Choice("--calibrate-method", calibrate_method_, {"no_clip", "l2"}, "By default, whichever measures best");
    app_.add_option("--weights-bits", arguments_.weight_bits, "8, or for 0.1 also 16");
    app_.add_option("--max-error", arguments_.max_error, "Kiln's own: the loss that is acceptable");
    app_.add_flag("--float-fc", arguments_.float_dense_layers, "Keep fully connected layers in float");
    app_.add_flag("--dump-ir", arguments_.dump_ir, "Write the graph after each pass into the current folder");

    const std::string group = "Accepted and ignored";
    for (const char* name : {"--weights-quantize-threshold", "--output-quantize-threshold",
                             "--max-allocator-solve-secs", "--input-node", "--output-node", "--postprocess-op"}) {
      app_.add_option(name)->group(group);
    }
    for (const char* name : {"--no-quantized-binary", "--dump-weights-range", "--channelwise-output"}) {
      app_.add_flag(name)->group(group);
    }
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kBadUsage;
    }
    if (version_) std::puts("ncc from Kiln " KILN_VERSION ", for the command lines of nncase 0.1 and 0.2");
    const Status status = version_ && words_.empty() ? OkStatus() : Guarded([&] { return Dispatch(); });
    if (status.ok()) return 0;
    std::fprintf(stderr, "ncc: error: %s\n", Message(status).c_str());
    return absl::IsFailedPrecondition(status) ? kBadUsage : kFailed;
  }

 private:
  void Choice(const std::string& name, std::string& value, const std::vector<std::string>& choices,
              const std::string& help) {
    app_.add_option(name, value, help)->check(CLI::IsMember(choices));
  }

  Status Dispatch() {
    const bool has_command = !words_.empty() && (words_[0] == "compile" || words_[0] == "infer");
    if (words_.size() != (has_command ? 3 : 2)) {
      return BadUsage(
          "give `compile MODEL KMODEL`, `infer KMODEL FOLDER`, or `-i FORMAT -o FORMAT INPUT OUTPUT`; see --help");
    }
    arguments_.kmodel_version = has_command ? 4 : 3;
    arguments_.input = words_.end()[-2];
    arguments_.output = words_.back();
    arguments_.raw_dataset = dataset_format_ == "raw";
    KILN_RETURN_IF_ERROR(ReadScaling());
    arguments_.infers = has_command ? words_[0] == "infer" : output_format_ == "inference";
    if (arguments_.infers) return Infer(arguments_);

    KILN_RETURN_IF_ERROR(CheckFormats(has_command ? "kmodel" : "k210model"));
    arguments_.quantize = inference_type_ == "uint8" && target_ == "k210";
    arguments_.takes_bytes = (input_type_ == "default" ? inference_type_ : input_type_) == "uint8";
    if (!calibrate_method_.empty()) arguments_.ranges = calibrate_method_ == "l2" ? "mse" : "minmax";
    return Compile(arguments_);
  }

  Status CheckFormats(const std::string& kmodel) const {
    if (input_format_ == "paddle") return Unsupported("Kiln does not read Paddle models; convert this one to ONNX");
    if (input_format_ != "tflite" && input_format_ != "onnx" && input_format_ != "caffe")
      return BadUsage("-i must be tflite, onnx or caffe");
    if (output_format_ == kmodel || (output_format_.empty() && kmodel == "kmodel")) return OkStatus();
    return BadUsage("-o must be %s here, and not %s; Kiln's ncc writes only kmodels", kmodel, Quoted(output_format_));
  }

  Status ReadScaling() {
    arguments_.scaling_given = app_.count("--input-mean") + app_.count("--input-std") + app_.count("--postprocess") > 0;
    if (postprocess_ == "n1to1") {
      arguments_.mean = arguments_.deviation = 0.5;
    } else if (postprocess_ != "0to1") {
      const std::vector<std::string> parts = absl::StrSplit(postprocess_, absl::ByAnyChar(":,"));
      if (parts.size() != 4 || parts[0] != "mean" || parts[2] != "std" ||
          !absl::SimpleAtof(parts[1], &arguments_.mean) || !absl::SimpleAtof(parts[3], &arguments_.deviation)) {
        return BadUsage("--postprocess takes 0to1, n1to1 or mean:M,std:S, not %s", Quoted(postprocess_));
      }
    }
    if (std::isfinite(arguments_.mean) && std::isnormal(arguments_.deviation)) return OkStatus();
    return BadUsage("the mean and std must be finite, and std cannot be zero");
  }

  CLI::App app_{"Compiles TFLite, ONNX and Caffe models for the K210 with Kiln, from nncase 0.1 and 0.2 command lines.",
                "ncc"};
  Arguments arguments_;
  std::vector<std::string> words_;
  bool version_ = false;
  std::string input_format_, output_format_, calibrate_method_;
  std::string target_ = "k210", dataset_format_ = "image", inference_type_ = "uint8", input_type_ = "default";
  std::string postprocess_ = "0to1";
};

}  // namespace
}  // namespace kiln::ncc

int main(int argc, char** argv) {
  try {
    return kiln::os::RunCommand([](int count, char** words) { return kiln::ncc::CommandLine().Run(count, words); },
                                argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ncc: error: %s\n", error.what());
    return kiln::ncc::kFailed;
  }
}
