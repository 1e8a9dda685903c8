#include "import/tflite/signatures.h"

#include "kiln/base/text.h"

namespace kiln::tflite_import {
namespace {

std::map<std::string, int64_t> ReadNames(const flatbuffers::Vector<flatbuffers::Offset<schema::TensorMap>>* entries) {
  std::map<std::string, int64_t> names;
  for (size_t i = 0; i < flatbuffers::VectorLength(entries); ++i)
    names.emplace(flatbuffers::GetString(entries->Get(i)->name()), entries->Get(i)->tensor());
  names.erase("");
  return names;
}

}  // namespace

StatusOr<Signature> ChooseSignature(const schema::Model& model, const ImportOptions& options) {
  const schema::Signature* chosen = nullptr;
  std::vector<std::string> others;
  for (size_t i = 0; i < flatbuffers::VectorLength(model.signatures()); ++i) {
    const schema::Signature* signature = model.signatures()->Get(i);
    const std::string key = flatbuffers::GetString(signature->key());
    if (chosen == nullptr && (options.signature.empty() ? signature->subgraph() == 0 : key == options.signature)) {
      chosen = signature;
    } else {
      others.push_back(Quoted(key));
    }
  }
  if (chosen == nullptr && !options.signature.empty()) {
    return BadUsage("--signature %s is not one of the model's; %s", Quoted(options.signature),
                    others.empty() ? "it has none" : "they are " + Join(others, ", "));
  }
  if (options.signature.empty() && !others.empty() && options.on_note) {
    options.on_note(Formatted(
        "using %s, and leaving out %s; --signature chooses another",
        chosen != nullptr ? "signature " + Quoted(flatbuffers::GetString(chosen->key())) : "the first subgraph",
        Join(others, ", ")));
  }
  if (chosen == nullptr) return Signature{.others = Join(others, ", ")};
  return Signature{chosen->subgraph(), ReadNames(chosen->inputs()), ReadNames(chosen->outputs()), Join(others, ", ")};
}

}  // namespace kiln::tflite_import
