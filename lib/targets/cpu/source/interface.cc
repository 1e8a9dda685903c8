#include "targets/cpu/source/interface.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "source/literals.h"
#include "targets/cpu/options.h"

namespace kiln::cpu {
namespace {

// The runs of ASCII letters and digits, up to a length that still reads well.
std::vector<std::string> Words(std::string_view name) {
  constexpr size_t kLongest = 64;
  std::vector<std::string> words(1);
  for (const char c : name.substr(0, kLongest)) {
    if (absl::ascii_isalnum(c)) {
      words.back() += c;
    } else {
      words.emplace_back();
    }
  }
  std::erase(words, "");
  return words;
}

std::string PrefixFor(std::string_view file) {
  std::vector<std::string> words = Words(file);
  if (words.empty() || absl::ascii_isdigit(words[0][0])) words.insert(words.begin(), "net");
  return absl::StrJoin(words, "_");
}

bool IsMain(const TensorInfo& tensor) { return !tensor.default_value && !tensor.kept; }

std::vector<Port> PortsOf(const std::vector<TensorInfo>& tensors, const std::vector<Buffer>& buffers,
                          const std::string& role, std::set<std::string>& taken) {
  std::vector<Port> ports;
  const bool has_only_one = std::ranges::count_if(tensors, IsMain) == 1;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const bool is_the_one = has_only_one && IsMain(tensors[i]);
    std::string wanted = CamelCase(tensors[i].name);
    if (wanted.empty()) wanted = is_the_one ? role : role + std::to_string(i);
    std::string stem = wanted;
    // CamelCase gives no underscore, so the suffix cannot clash with another name.
    if (!(is_the_one && stem == role) && !taken.insert(stem).second) stem += Formatted("_%s%d", role, i);
    ports.push_back({tensors[i], buffers[i], stem, is_the_one && stem != role ? role : ""});
  }
  return ports;
}

}  // namespace

std::string CamelCase(std::string_view name) {
  std::string text;
  for (const std::string& word : Words(name)) text += absl::ascii_toupper(word[0]) + word.substr(1);
  return text;
}

std::string Port::element() const {
  const DType dtype = info.type.dtype;
  if (IsInteger(dtype)) return Formatted("%s_t", Name(dtype));
  return dtype == DType::kBool ? "uint8_t" : dtype == DType::kFloat64 ? "double" : "float";
}

Interface::Interface(const Plan& plan, const TargetSettings& settings)
    : prefix(PrefixFor(settings.name)),
      has_external_weights(CpuOptions::Of(settings).external_weights),
      has_self_test(CpuOptions::Of(settings).self_test),
      tensor_bytes(RoundUp(std::max<int64_t>(plan.info.memory[0].bytes, 1), kAlignment)),
      arena_bytes(tensor_bytes + (has_external_weights || !plan.state.empty() ? kAlignment : 0)) {
  std::set<std::string> taken = {"Input", "Output"};
  inputs = PortsOf(plan.info.inputs, plan.inputs, "Input", taken);
  outputs = PortsOf(plan.info.outputs, plan.outputs, "Output", taken);
}

std::string Interface::Named(std::string_view text) const {
  return absl::StrReplaceAll(std::string(text),
                             {{"$net", prefix}, {"$NET", absl::AsciiStrToUpper(prefix)}, {"$Net", CamelCase(prefix)}});
}

std::string AddressOf(const Buffer& buffer) {
  return Formatted("m.%s(%d)", buffer.space == Buffer::kConstants ? "weights" : "arena", buffer.offset);
}

std::string Summary(const TensorInfo& tensor) {
  std::string text = StringLiteral(tensor.name) + ": " + ToString(tensor.type);
  if (tensor.layout != Layout::kNone) text += Formatted(", %s", Name(tensor.layout));
  if (!tensor.pixel_coding.empty()) text += ", " + tensor.pixel_coding;
  if (!tensor.normalization.mean.empty()) text += ", pixels that the model normalises";
  if (tensor.default_value) text += ", optional";
  return text;
}

}  // namespace kiln::cpu
