// A graph as JSON. docs/formats.md gives the layout.
#pragma once

#include "base/json.h"
#include "kiln/ir/graph.h"

namespace kiln {

/// Any bytes: a string if they are printable UTF-8, and otherwise {"base64": ...}.
Json TextToJson(const std::string& text);
std::string TextFromJson(const Json& json);

/// Adds the keys "nodes" and "data" to `file`. The graph's ids must have no gaps.
void AddGraph(const Graph& graph, Json& file);

/// Call it within ReadingJson.
StatusOr<Graph> ReadGraph(const Json& file);

}  // namespace kiln
