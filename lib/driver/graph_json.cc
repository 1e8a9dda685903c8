#include "driver/graph_json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <unordered_map>

#include <absl/strings/charconv.h>
#include <absl/strings/escaping.h>

#include "kiln/base/cancellation.h"
#include "kiln/base/narrow_tensor.h"
#include "kiln/base/text.h"

namespace kiln {
namespace {

// ---- Writing

class GraphWriter {
 public:
  // The graph's order has the inputs and the outputs each in their own, so the list of nodes tells those too.
  Json Write(const Graph& graph) {
    Json nodes = Json::array();
    for (const Node* node : graph.order()) {
      CancellationPoint();
      nodes.push_back(Write(*node));
    }
    return nodes;
  }

  Json Write(const Node& node) {
    Json json = {{"id", node.id()}, {"op", node.op().name()}};
    if (!node.name.empty()) json["name"] = TextToJson(node.name);
    for (const Value* input : node.inputs()) {
      const size_t id = input->producer().id();
      json["inputs"].push_back(input == input->producer().result() ? Json(id)
                                                                   : Json{id, input - input->producer().result()});
    }
    for (const Attribute& attribute : node.op().attributes()) {
      json["fields"][attribute.name] = std::visit(*this, attribute.value);
    }
    for (const Value& result : node.is<Constant>() ? std::span<Value>() : node.results()) {
      Json& type = json["results"].emplace_back(result.type());
      if (result.memory != kMainMemory) type["memory"] = result.memory;
    }
    if (!node.device.empty()) json["device"] = node.device;
    for (const std::string& note : node.notes) json["notes"].push_back(TextToJson(note));
    for (const auto [mean, deviation] : node.spreads) json["spreads"].push_back({mean, deviation});
    return json;
  }

  Json TakeData() { return std::move(data_); }
  Json TakeBodies() { return std::move(bodies_); }

  Json operator()(int64_t number) const { return number; }
  Json operator()(const std::string& text) const { return TextToJson(text); }
  Json operator()(const TensorType& type) const { return type; }

  // As 0.1 rather than 0.10000000149011612, where that reads back the same.
  Json operator()(float number) const {
    if (!std::isfinite(number))
      return Formatted("%s%s", std::signbit(number) ? "-" : "", std::isnan(number) ? "nan" : "inf");
    char text[32];
    double brief = 0;
    absl::from_chars(text, std::to_chars(std::begin(text), std::end(text), number).ptr, brief);
    return static_cast<float>(brief) == number ? brief : number;
  }

  template <class T>
  Json operator()(const std::vector<T>& values) const {
    Json list = Json::array();
    for (const T value : values) list.push_back((*this)(value));
    return list;
  }

  // A body follows those inside it.
  Json operator()(const Subgraph& body) {
    if (!body) return {};
    Json nodes = Write(*body);
    bodies_.push_back(std::move(nodes));
    return bodies_.size() - 1;
  }

  // Equal bytes are stored once.
  Json operator()(const Tensor& tensor) {
    if (const NarrowTensor* narrow = tensor.narrow()) return Write(*narrow);
    const auto [entry, is_new] = indices_.try_emplace(AsText(tensor.bytes()), data_.size());
    if (is_new) data_.push_back(absl::Base64Escape(std::string(entry->first)));
    Json json = tensor.type();
    json["data"] = entry->second;
    return json;
  }

 private:
  Json Write(const NarrowTensor& narrow) {
    Json json = {{"narrow", Name(narrow.format)}, {"codes", (*this)(narrow.codes)}};
    if (narrow.is_integer())
      json.update({{"block", narrow.block}, {"scales", (*this)(narrow.scales)}, {"zeros", (*this)(narrow.zeros)}});
    return json;
  }

  Json data_ = Json::array(), bodies_ = Json::array();
  std::unordered_map<std::string_view, size_t> indices_;  // The graph owns the bytes.
};

// ---- Reading

const Json& List(const Json& json) {
  if (!json.is_array()) throw std::invalid_argument(Formatted("a list is expected, not a %s", json.type_name()));
  return json;  // NOLINT(bugprone-return-const-ref-from-parameter): callers pass parts of a document.
}

const Json& ListIfPresent(const Json& json, const char* key) {
  static const Json kEmpty = Json::array();
  return json.contains(key) ? List(json.at(key)) : kEmpty;
}

// What the graphs of one file share.
struct SharedParts {
  const Json& data;
  std::map<std::pair<int64_t, DType>, Tensor> decoded;  // So that nodes which share data do not multiply it.
  std::vector<Subgraph> bodies;  // Each serves one node, or a small file could describe a vast graph.
};

class GraphReader {
 public:
  GraphReader(const Json& nodes, SharedParts& shared) : nodes_(List(nodes)), shared_(shared), by_id_(nodes_.size()) {}

  StatusOr<Graph> Run(const Json& states) {
    for (const Json& node : nodes_) {
      CancellationPoint();
      const int64_t id = ToInteger(node.at("id"));
      KILN_RETURN_IF_ERROR(WithContext(ReadingJson([&] { return AddNode(id, node); }), Formatted("node %d", id)));
    }
    for (const Json& state : states) {
      Tensor initial;
      Read(state.at("initial"), initial);
      KILN_RETURN_IF_ERROR(graph_.MakeState(*by_id_.at(ToInteger(state.at("input"))),
                                            *by_id_.at(ToInteger(state.at("output"))), std::move(initial)));
    }
    graph_.Renumber(by_id_);
    KILN_RETURN_IF_ERROR(Verify(graph_));
    return std::move(graph_);
  }

 private:
  Status AddNode(int64_t id, const Json& json) {
    if (id < 0 || id >= std::ssize(by_id_) || by_id_[id] != nullptr) {
      return Invalid("ids must be distinct, and below the number of nodes");
    }
    KILN_ASSIGN_OR_RETURN(const Op op, ReadOp(json));
    std::vector<Value*> inputs;
    for (const Json& input : ListIfPresent(json, "inputs")) {
      KILN_ASSIGN_OR_RETURN(inputs.emplace_back(), FindValue(input));
    }
    KILN_RETURN_IF_ERROR(Add(op, inputs));
    Node& node = *(by_id_[id] = graph_.node(graph_.id_limit() - 1));
    if (json.contains("name")) node.name = TextFromJson(json.at("name"));
    GetIfPresent(json, "device", node.device);
    for (const Json& note : ListIfPresent(json, "notes")) node.notes.push_back(TextFromJson(note));
    for (const Json& spread : ListIfPresent(json, "spreads")) node.spreads.push_back({spread.at(0), spread.at(1)});
    return node.is<Constant>() ? OkStatus() : SetResults(node, ListIfPresent(json, "results"));
  }

  // A field that the file lacks keeps its default, so an op can gain fields within a format version.
  StatusOr<Op> ReadOp(const Json& json) {
    const std::string name = json.at("op");
    const Op* blank = Op::Find(name);
    if (blank == nullptr) return Unsupported("this build of Kiln has no op %s", Quoted(name));
    std::vector<Attribute> attributes = blank->attributes();
    const Json fields = json.value("fields", Json::object());
    for (const auto& [key, value] : fields.items()) {
      const auto attribute = std::ranges::find(attributes, key, &Attribute::name);
      if (attribute == attributes.end()) return Invalid("%s has no field %s", name, Quoted(key));
      std::visit([&, &given = value](auto& field) { Read(given, field); }, attribute->value);
    }
    return blank->WithAttributes(attributes);
  }

  StatusOr<Value*> FindValue(const Json& json) const {
    const int64_t id = ToInteger(json.is_array() ? json.at(0) : json);
    const int64_t index = json.is_array() ? ToInteger(json.at(1)) : 0;
    const Node* producer = id >= 0 && id < std::ssize(by_id_) ? by_id_[id] : nullptr;
    if (producer != nullptr && index >= 0 && index < std::ssize(producer->results())) return producer->result(index);
    return Invalid("its operand %s is not a result of an earlier node", Printable(Dump(json)));
  }

  Status Add(const Op& op, std::span<Value* const> inputs) {
    if (const auto* input = op.as<Input>(); input != nullptr && inputs.empty()) {
      return graph_.AddInput("", input->type, input->layout).status();
    }
    if (const auto* output = op.as<Output>(); output != nullptr && inputs.size() == 1) {
      return graph_.AddOutputLike({.layout = output->layout,
                                   .kept = output->kept,
                                   .count = output->count,
                                   .counted_axis = output->counted_axis},
                                  inputs[0]);
    }
    return graph_.Add(op, inputs).status();
  }

  Status SetResults(Node& node, const Json& results) {
    if (results.size() != node.results().size()) return Invalid("it must have %d results", node.results().size());
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorType type = results[i];
      Value* result = node.result(i);
      if (type.shape != result->shape()) {
        return Invalid("its result is %s, but its operands give %s", ToString(type), ToString(result->type()));
      }
      KILN_RETURN_IF_ERROR(graph_.SetEncoding(result, type.dtype, type.quantization));
      GetIfPresent(results[i], "memory", result->memory);
    }
    return OkStatus();
  }

  static void Read(const Json& json, int64_t& number) { number = ToInteger(json); }
  static void Read(const Json& json, std::string& text) { text = TextFromJson(json); }
  static void Read(const Json& json, TensorType& type) { json.get_to(type); }

  static void Read(const Json& json, float& number) {
    using Limits = std::numeric_limits<float>;
    if (json == "inf" || json == "-inf") {
      number = json == "inf" ? Limits::infinity() : -Limits::infinity();
    } else if (json == "nan" || json == "-nan") {
      number = json == "nan" ? Limits::quiet_NaN() : -Limits::quiet_NaN();
    } else {
      json.get_to(number);
    }
  }

  template <class T>
  static void Read(const Json& json, std::vector<T>& values) {
    values.clear();
    for (const Json& value : List(json)) Read(value, values.emplace_back());
  }

  void Read(const Json& json, Subgraph& body) {
    if (json.is_null()) return;
    body = std::exchange(shared_.bodies.at(ToInteger(json)), Subgraph());
    if (!body) throw std::invalid_argument("its body belongs to another node");
  }

  void Read(const Json& json, Tensor& tensor) {
    if (!json.contains("narrow")) return ReadData(json, tensor);
    using enum NarrowTensor::Format;
    NarrowTensor narrow{ParseEnum({kFloat16, kBFloat16, kUInt8, kUInt4}, json.at("narrow"))};
    ReadData(json.at("codes"), narrow.codes);
    if (narrow.is_integer()) {
      Read(json.at("block"), narrow.block);
      ReadData(json.at("scales"), narrow.scales);
      ReadData(json.at("zeros"), narrow.zeros);
    }
    const StatusOr<Tensor> wide = Widen(narrow);
    if (!wide.ok()) throw std::invalid_argument(Message(wide.status()));
    tensor = *wide;
  }

  void ReadData(const Json& json, Tensor& tensor) {
    const TensorType type = json;
    const std::pair key(ToInteger(json.at("data")), type.dtype);
    auto decoded = shared_.decoded.find(key);
    if (decoded == shared_.decoded.end()) {
      const StatusOr<Tensor> checked = Tensor::FromBytes(type, AsBytes(FromBase64(shared_.data.at(key.first))));
      if (!checked.ok()) throw std::invalid_argument(Message(checked.status()));
      decoded = shared_.decoded.emplace(key, *checked).first;
    }
    if (decoded->second.size() != type.element_count()) throw std::invalid_argument("its data has another size");
    tensor = decoded->second.ViewAs(type);
  }

  const Json& nodes_;
  SharedParts& shared_;
  Graph graph_;
  std::vector<Node*> by_id_;
};

}  // namespace

Json TextToJson(const std::string& text) {
  return Printable(text) == text ? Json(text) : Json{{"base64", absl::Base64Escape(text)}};
}

std::string TextFromJson(const Json& json) {
  return json.is_object() ? FromBase64(json.at("base64")) : json.get<std::string>();
}

void AddGraph(const Graph& graph, Json& file) {
  GraphWriter writer;
  file["nodes"] = writer.Write(graph);
  for (const auto& [input, output, initial] : graph.states())
    file["state"].push_back({{"input", input->id()}, {"output", output->id()}, {"initial", writer(initial)}});
  if (Json bodies = writer.TakeBodies(); !bodies.empty()) file["bodies"] = std::move(bodies);
  file["data"] = writer.TakeData();
}

StatusOr<Graph> ReadGraph(const Json& file) {
  SharedParts shared{List(file.at("data"))};
  for (const Json& nodes : ListIfPresent(file, "bodies")) {
    KILN_ASSIGN_OR_RETURN(Graph body, WithContext(GraphReader(nodes, shared).Run(Json::array()),
                                                  Formatted("body %d", shared.bodies.size())));
    shared.bodies.emplace_back(std::move(body));
  }
  return GraphReader(file.at("nodes"), shared).Run(ListIfPresent(file, "state"));
}

}  // namespace kiln
