// Compiling one model for several sizes, or for any.
#pragma once

#include "driver/internal.h"
#include "kiln/import/import.h"

namespace kiln {

struct SourceModel {
  MappedFile file;
  ModelImporter import;
  /// Empty for bytes from memory.
  std::string path;
  /// Optional. See ImportOptions.
  std::function<void(const std::string& path)> on_data_file;
  decltype(ImportOptions::on_dimension) on_dimension;
};

/// Each of the options' dimensions has one size. It is in compile.cc.
StatusOr<Artifact> CompileOneSize(const SourceModel& model, const Destination& destination,
                                  const CompileOptions& options, const CompileHooks& hooks);

bool HasSizesThatVary(const CompileOptions& options);
StatusOr<Artifact> CompileAllSizes(const SourceModel& model, const Destination& destination,
                                   const CompileOptions& options, const CompileHooks& hooks);

}  // namespace kiln
