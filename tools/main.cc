#include <cstdio>
#include <iostream>
#include <map>

#include <CLI/CLI.hpp>

#include "commands.h"
#include "kiln/base/system.h"
#include "kiln/base/text.h"
#include "manual.h"

namespace kiln::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

class CommandLine {
 public:
  CommandLine() {
    app_.allow_windows_style_options(false);  // A path may start with a slash there too.
    app_.set_version_flag("--version", "kiln " KILN_VERSION);
    app_.require_subcommand(1);

    CLI::App* compile =
        AddWithModel("compile", "Compile an ONNX, TFLite or Caffe model, or a stage file", CompileCommand, "MODEL");
    compile->add_option("-o", arguments_.output, "The file to write; `kiln targets` lists the suffixes")
        ->type_name("OUT")
        ->required();
    compile
        ->add_option("--report", arguments_.reports,
                     "Also write the graph, fallbacks, time, memory and error; repeat it for both forms")
        ->type_name("FILE.html|FILE.json")
        ->allow_extra_args(false);

    CLI::App* run = AddWithModel("run", "Run a model or a compiled file", RunCommand);
    run->add_option("INPUT", arguments_.inputs, "One for each input: an image, a .npy or a raw .bin")->type_name("");
    run->add_option("-o", arguments_.output, "Write DIR/output_N.npy instead of printing a summary")->type_name("DIR");
    run->add_option("--draw", arguments_.draw, "Write the picture with its detections drawn on it")
        ->type_name("FILE.png");
    run->add_option("--labels", arguments_.labels, "A text file of class names, one to a line")->type_name("FILE");
    run->add_option("--set", arguments_.settings, "Set an input that has a default, such as score_threshold=0.5")
        ->type_name("NAME=V[,V...]")
        ->allow_extra_args(false);

    CLI::App* eval = AddWithModel("eval", "Measure a classifier's or detector's accuracy", EvalCommand);
    eval->add_option("--data", arguments_.data_sets,
                     "Folders of samples named by class number, or a .npy of stacked samples; once for each input")
        ->type_name("PATH")
        ->allow_extra_args(false)
        ->required();
    eval->add_option(
            "--labels", arguments_.labels,
            "Each sample's class as a .npy, or a text file of class names, one to a line, for folders named by class. "
            "For a detector, a folder of YOLO's text files")
        ->type_name("PATH");
    eval->add_option(
            "--reference", arguments_.reference,
            "A model or compiled file to compare with: gives agreement and cosine for each output, and for boxes")
        ->type_name("MODEL");
    eval->add_option("--label-offset", arguments_.label_offset, "The class is the index of the top score minus this")
        ->type_name("N");

    CLI::App* compare =
        AddWithModel("compare", "Show layer by layer where two forms of a network diverge", CompareCommand, "A");
    compare->add_option("B", arguments_.reference, "Another, of any of those kinds")->type_name("")->required();
    compare->add_option("INPUT", arguments_.inputs, "One for each input: an image, a .npy or a raw .bin")
        ->type_name("");
    compare
        ->add_option("--threshold", arguments_.threshold_db,
                     "The SNR below which they diverge; by default 60 in float, and otherwise 15")
        ->type_name("DB");

    AddWithModel("config", "Print the options as a config file, with what --detect auto works out", ConfigCommand,
                 "MODEL");
    CLI::App* info = AddWithModel("info", "Show inputs, outputs, memory and steps", InfoCommand);
    CLI::App* bench = AddWithModel("bench", "Time one inference", BenchCommand);
    bench->add_option("--threads", arguments_.threads, "Threads within one inference; 1 by default")->type_name("N");
    bench->add_flag("--profile", arguments_.profile, "Also time each step");
    for (CLI::App* command : {run, bench}) {
      command->add_option("--instruction-set", arguments_.load.instruction_set, "Force one path of the CPU's kernels")
          ->type_name("avx512vnni|avx512|avx2|neon|portable");
    }
    for (CLI::App* command : {run, eval, compare, info, bench})
      command->add_flag("--json", arguments_.json, "Print JSON");

    CLI::App* check = app_.add_subcommand("check", "Check a target against the reference evaluator, on random graphs");
    commands_[check] = CheckCommand;
    check->add_option("--seed", arguments_.seed, "The first graph's seed; 1 by default")->type_name("N");
    check->add_option("--graphs", arguments_.graphs, "How many; 200 by default")->type_name("N");
    check->add_option("-o", arguments_.output, "Only write the first graph, as a stage file")->type_name("FILE.json");
    AddCompileOptions(check);

    commands_[app_.add_subcommand("targets", "List the targets, and what each device can run")] = TargetsCommand;
    commands_[app_.add_subcommand("operators", "List the operators that can be imported and run, as Markdown")] =
        OperatorsCommand;
    commands_[app_.add_subcommand("options", "List the options for compiling, as Markdown")] = OptionsCommand;
    commands_[app_.add_subcommand("schema", "Print the JSON Schema of a config file")] = SchemaCommand;
    commands_[app_.add_subcommand("manual", "Print the man page")] = [this](const Arguments&) {
      std::cout << ManPage(app_);
      return OkStatus();
    };
    commands_[app_.add_subcommand("completion", "Print a script for completion in bash")] = [this](const Arguments&) {
      std::cout << BashCompletion(app_);
      return OkStatus();
    };
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kBadUsage;
    }
    const Status status = Guarded([&] { return Dispatch(*app_.get_subcommands().front()); });
    if (status.ok()) return 0;
    std::cerr << "kiln: error: " << status.message() << "\n";
    return absl::IsFailedPrecondition(status) ? kBadUsage : kFailed;
  }

 private:
  using Command = std::function<Status(const Arguments&)>;

  CLI::App* AddWithModel(const std::string& name, const std::string& help, const Command& command,
                         const std::string& file = "FILE") {
    CLI::App* app = app_.add_subcommand(name, help);
    commands_[app] = command;
    const char* kinds = file == "MODEL" ? "An ONNX, TFLite or Caffe model, or a stage file"
                                        : "A model, a stage file, a .kiln or a kmodel";
    app->add_option(file, arguments_.file, kinds)->type_name("")->required();
    AddCompileOptions(app);
    return app;
  }

  static void AddCompileOptions(CLI::App* app) {
    for (const OptionInfo& info : AllOptions()) {
      if (info.key == "output-name") continue;  // That is -o.
      const std::string flag = "--" + std::string(info.key);
      CLI::Option* option = info.value_name.empty() ? app->add_flag(flag)
                                                    : app->add_option(flag)->type_name(std::string(info.value_name));
      option->description(std::string(info.help))->group("Options for compiling a model");
      if (info.repeatable) option->take_all();
    }
  }

  Status Dispatch(CLI::App& app) {
    for (const OptionInfo& info : AllOptions()) {
      const CLI::Option* option = app.get_option_no_throw("--" + std::string(info.key));
      if (option == nullptr) continue;
      for (const std::string& value : option->results()) {
        KILN_RETURN_IF_ERROR(arguments_.options.Set(info.key, value));
        arguments_.has_options = true;
      }
    }
    KILN_RETURN_IF_ERROR(commands_.at(&app)(arguments_));
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0
               ? OkStatus()
               : absl::NotFoundError("cannot write to standard output");
  }

  CLI::App app_{"Kiln compiles neural networks for CPUs and the Kendryte K210.", "kiln"};
  std::map<const CLI::App*, Command> commands_;
  Arguments arguments_;
};

}  // namespace
}  // namespace kiln::cli

int main(int argc, char** argv) {
  try {
    return kiln::os::RunCommand([](int count, char** words) { return kiln::cli::CommandLine().Run(count, words); },
                                argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "kiln: error: %s\n", error.what());
    return kiln::cli::kFailed;
  }
}
