#include "driver/stage_file.h"

#include <algorithm>

#include <zlib.h>

#include "driver/graph_json.h"
#include "driver/option_table.h"
#include "driver/report_json.h"
#include "kiln/base/path.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

constexpr const char* kVersionKey = "kiln_stage_file";
constexpr int kVersion = 2;  // Version 1 lacks only state and bodies.

// Of the values alone, so that a tool may indent the file again, sort its keys or write 1.0 as 1.
uint32_t Checksum(const Json& json, uint32_t crc = 0) {
  const auto add = [&](ByteView bytes) { return bytes.empty() ? crc : crc = crc32_z(crc, bytes.data(), bytes.size()); };
  if (json.is_string()) return add(AsBytes(json.get_ref<const std::string&>()));
  if (json.is_number()) return add(ToBytes(json.get<double>() + 0.0));
  if (json.is_boolean()) return add(ToBytes(json.get<bool>()));
  if (json.is_array()) {
    add(ToBytes(uint64_t{json.size()}));
    for (const Json& element : json) crc = Checksum(element, crc);
  } else if (json.is_object()) {
    uint32_t sum = 0;
    for (const auto& [key, value] : json.items()) sum += key == "checksum" ? 0 : Checksum(value, Checksum(key));
    add(ToBytes(sum));
  }
  return crc;
}

// A line for each node and each piece of data, so that the file can be read, searched and compared.
Bytes LayOut(const Json& file) {
  Bytes text;
  const auto put = [&](std::string_view part) { AppendBytes(text, AsBytes(part)); };
  for (const auto& [key, value] : file.items()) {
    put(Formatted("%s\"%s\": ", text.empty() ? "{" : ",\n", key));
    if (key != "nodes" && key != "bodies" && key != "data") {
      put(Dump(value));
      continue;
    }
    put("[");
    for (size_t i = 0; i < value.size(); ++i) put((i > 0 ? ",\n" : "\n") + Dump(value[i]));
    put("\n]");
  }
  put("}\n");
  return text;
}

Json TextsToJson(const std::vector<std::string>& texts) {
  Json list = Json::array();
  for (const std::string& text : texts) list.push_back(TextToJson(text));
  return list;
}

// Paths are relative to the file's own folder, so that a project can move.
Json OptionsToJson(const CompileOptions& options, const std::filesystem::path& folder) {
  Json json = Json::object();
  for (const TableOption& option : OptionTable()) {
    Texts values = option.Portable(options);
    if (!option.is_in_stage_files || values.empty()) continue;
    for (std::string& value : values) {
      if (option.form == ValueForm::kPath) value = Utf8(std::filesystem::proximate(NativePath(value), folder));
    }
    json[std::string(option.key)] = option.repeatable ? TextsToJson(values) : TextToJson(values.back());
  }
  return json;
}

StatusOr<CompileOptions> OptionsFromJson(const Json& json, const std::filesystem::path& folder) {
  CompileOptions options;
  for (const auto& [key, values] : json.items()) {
    KILN_ASSIGN_OR_RETURN(const TableOption option, FindOption(key));
    if (!option.is_in_stage_files) return Invalid("--%s cannot be among its options", key);
    for (const Json& value : values.is_array() ? values : Json::array({values})) {
      const std::string text = TextFromJson(value);
      KILN_RETURN_IF_ERROR(options.Set(key, option.form == ValueForm::kPath ? Utf8(folder / NativePath(text)) : text));
    }
  }
  return options;
}

StatusOr<Checkpoint> Read(const Json& file, const std::string& folder) {
  using enum Stage;
  Checkpoint checkpoint{.stage = ParseEnum({kParsed, kOptimized, kQuantized, kAdapted}, file.at("stage"))};
  // A vendor's target brings options and ops, which without it would look like damage.
  if (const Json& options = file.at("options"); checkpoint.stage > kParsed && options.contains("target")) {
    const Status found = FindTarget(options.at("target").get<std::string>()).status();
    if (!found.ok()) return Unsupported("%s", Message(found));
  }
  KILN_ASSIGN_OR_RETURN(checkpoint.options, OptionsFromJson(file.at("options"), NativePath(folder)));
  file.at("sample_inputs").get_to(checkpoint.sample_inputs);
  if (checkpoint.stage > kParsed) {
    file.at("calibrated").get_to(checkpoint.calibrated);
    file.at("quantizes").get_to(checkpoint.quantizes);
    for (const Json& name : file.at("float_layers")) checkpoint.float_layers.push_back(TextFromJson(name));
  }
  if (file.contains("quantization")) checkpoint.quantization = file.at("quantization").get<QuantizationReport>();
  GetIfPresent(file, "size_level", checkpoint.size_level);
  GetIfPresent(file, "tail", checkpoint.tail);
  GetIfPresent(file, "head_options", checkpoint.head_options);
  KILN_ASSIGN_OR_RETURN(checkpoint.graph, ReadGraph(file));
  return checkpoint;
}

}  // namespace

std::string WriteOptions(const CompileOptions& options) {
  Json json = OptionsToJson(options, "");
  if (options.explicit_keys.contains("fit")) json["fit"] = ToString(options.fit);  // --detect auto has another default.
  return Dump(json);
}

StatusOr<CompileOptions> ReadWrittenOptions(std::string_view text) {
  KILN_ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  return ReadingJson([&] { return OptionsFromJson(json, ""); });
}

bool IsStageFile(ByteView file) {
  const size_t start = AsText(file).find_first_not_of(" \t\r\n\xEF\xBB\xBF");
  // A TFLite file starts with an offset, which can be any bytes, and then has a zero.
  return start != std::string_view::npos && file[start] == '{' &&
         AsText(file).substr(0, 64).find('\0') == std::string_view::npos;
}

StatusOr<Bytes> WriteStageFile(const Checkpoint& checkpoint) {
  KILN_ASSIGN_OR_RETURN(const std::filesystem::path folder, FolderOf(checkpoint.options.output_name));
  Json file = {{kVersionKey, kVersion},
               {"stage", Name(checkpoint.stage)},
               {"checksum", 0},
               {"options", OptionsToJson(checkpoint.options, folder)},
               {"sample_inputs", checkpoint.sample_inputs}};
  if (checkpoint.stage > Stage::kParsed) {
    file["calibrated"] = checkpoint.calibrated;
    file["quantizes"] = checkpoint.quantizes;
    file["float_layers"] = TextsToJson(checkpoint.float_layers);
  }
  if (checkpoint.quantization) file["quantization"] = *checkpoint.quantization;
  if (checkpoint.size_level > 0) file["size_level"] = checkpoint.size_level;
  if (!checkpoint.tail.empty()) file["tail"] = checkpoint.tail;
  if (!checkpoint.head_options.empty()) file["head_options"] = checkpoint.head_options;
  // These names are only for people, and lose bytes that are not UTF-8. The checksum is of what a reader will see.
  KILN_ASSIGN_OR_RETURN(file, ParseJson(Dump(file)));
  AddGraph(checkpoint.graph, file);
  file["checksum"] = Checksum(file);
  return LayOut(file);
}

StatusOr<Checkpoint> ReadStageFile(ByteView bytes, const std::string& folder) {
  const auto damaged = [](const Status& why) {
    if (absl::IsUnimplemented(why)) return why;
    return Invalid("this stage file is damaged: %s. Write it again from the model", why.message());
  };
  const StatusOr<Json> file = ParseJson(AsText(bytes));
  const bool has_version =
      file.ok() ? file->contains(kVersionKey) : AsText(bytes).find(kVersionKey) != std::string_view::npos;
  if (!has_version)
    return Invalid("this is JSON, but neither a model nor a stage file; a config file goes after --config");
  if (!file.ok()) return damaged(file.status());

  const Json& version = file->at(kVersionKey);
  if (version.is_number_unsigned() && version > kVersion) {
    return Unsupported("this stage file has format version %s, from a newer Kiln; this one reads up to %d",
                       Dump(version), kVersion);
  }
  if (version != 1 && version != kVersion) return damaged(Invalid("it has no valid version"));
  if (file->contains("checksum") && file->at("checksum") != Checksum(*file)) {
    return Invalid(
        R"(this stage file is damaged or was edited. Write it again, or to keep an edit, delete its "checksum")");
  }
  StatusOr<Checkpoint> checkpoint = ReadingJson([&] { return Read(*file, folder); });
  if (!checkpoint.ok()) return damaged(checkpoint.status());
  return checkpoint;
}

}  // namespace kiln
