// From the file on a command line to a program that runs.
#pragma once

#include "commands.h"

namespace kiln::cli {

/// The file as a program. A source model is compiled first, by default for the CPU. So is a stage file if there are
/// options; without any it runs as it is, on the reference evaluator. `sources` is given the files that were read.
StatusOr<Program> OpenProgram(const Arguments& arguments, std::vector<std::string>* sources = nullptr);

/// Makes a source model preprocess pictures as `other` does, unless the options say otherwise.
void AdoptPreprocessing(const NetInfo& other, CompileOptions& options);

/// Those that open --reference. A source model is compiled for the CPU in float, with the subject's preprocessing.
Arguments ArgumentsOfReference(const Arguments& arguments, const NetInfo& subject);

}  // namespace kiln::cli
