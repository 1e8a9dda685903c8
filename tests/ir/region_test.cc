#include "kiln/ir/region.h"

#include "support.h"

namespace kiln::test {
namespace {

// The regions of the nodes whose names are lower case, as "ab c".
std::string RegionsOf(const Graph& graph) {
  std::vector<Node*> given;
  std::ranges::copy_if(graph.order(), std::back_inserter(given),
                       [](const Node* node) { return NeedsDevice(*node) && node->name >= "a"; });
  std::vector<std::string> regions;
  for (const Region& region : ConnectedRegions(graph, given)) {
    std::string& names = regions.emplace_back();
    for (const Node* node : region.nodes) names += node->name;
    std::ranges::sort(names);
  }
  std::ranges::sort(regions);
  return Join(regions, " ");
}

}  // namespace

TEST_CASE("a region is connected, and no path leaves it and comes back") {
  TestGraph g;
  const auto neg = [&](Value* x, const char* name) { return g.Add(Unary{Unary::Kind::kNeg}, {x}, name); };
  const auto sum = [&](Value* x, Value* y, const char* name) {
    return g.Add(Binary{Binary::Kind::kAdd}, {x, y}, name);
  };
  Value* a = neg(g.In({2}), "a");
  SECTION("a diamond") {
    g.Out(sum(neg(a, "b"), neg(a, "c"), "d"));
    g.Out(neg(g.In({2}), "e"));
    CHECK(RegionsOf(g.graph) == "abcd e");
  }
  SECTION("a diamond with one side on another device") {
    g.Out(sum(neg(a, "b"), neg(a, "C"), "d"));
    CHECK(RegionsOf(g.graph) == "ab d");
  }
  SECTION("two chains that feed each other through another device") {
    Value* b = neg(g.In({2}), "b");
    g.Out(sum(a, neg(b, "X"), "c"));
    g.Out(sum(b, neg(a, "Y"), "d"));
    CHECK(RegionsOf(g.graph) == "a b c d");  // Replacing "ac" and "bd" with a node each would make a cycle.
  }
}

TEST_CASE("a region lists once each value that crosses its edge") {
  TestGraph g;
  Value* x = g.In({2});
  Value* constant = g.RandomConst({2});
  Value* twice = g.Sum(x, x);
  Value* inner = g.Sum(twice, constant);
  Value* last = g.Sum(inner, x);
  g.Out(g.Sum(last, twice));
  g.Out(last);
  const Region region{{&twice->producer(), &inner->producer(), &last->producer()}};
  CHECK(region.Inputs() == std::vector{x, constant});
  CHECK(region.Outputs() == std::vector{twice, last});
}

}  // namespace kiln::test
