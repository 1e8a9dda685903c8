// Compiles a graph to C++ source, builds that, and loads it.
#pragma once

#include "command.h"

namespace kiln::test {

/// With the compiler that the tests have for generated source. On Windows that is MinGW, whose DLLs are not at hand.
inline Result SpawnCompiler(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), KILN_CXX);
#ifdef _WIN32
  arguments.emplace_back("-static");
#endif
  return Spawn(arguments);
}

inline void BuildSource(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(),
                   {"-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-fno-exceptions", "-fno-rtti"});
  Succeeded(SpawnCompiler(arguments));
}

class GeneratedSource {
 public:
  /// `flag` chooses the vector path.
  GeneratedSource(const Graph& graph, CompileOptions options, const CompileHooks& hooks = {},
                  const std::string& flag = "-DKILN_PORTABLE") {
    Must(options.Set("output-name", "net.cpp"));
    artifact_ = Must(Compile(graph.Clone(), options, hooks));
    Must(WriteArtifact(artifact_, dir_ / "net.cpp"));
    const std::string size =
        dir_.WriteText("size.cc", "#include \"net.h\"\nextern \"C\" { size_t arena_bytes = NET_ARENA_BYTES; }\n");
    BuildSource({flag, "-shared", "-fPIC", dir_ / "net.cpp", size, "-o", dir_ / "net.so"});
    library_ = LoadSharedLibrary(dir_.Native("net.so"));
    REQUIRE(library_);
    arena_.assign(*static_cast<const size_t*>(FindSymbol(library_, "arena_bytes")) + 2 * kGuard, 0xFF);
  }

  /// Calls one of the generated functions, with the arena as its last argument.
  template <class... Arguments>
  int Call(const char* name, Arguments... arguments) {
    const auto function = reinterpret_cast<int (*)(Arguments..., void*)>(FindSymbol(library_, name));
    REQUIRE(function != nullptr);
    const int status = function(arguments..., &arena_[kGuard]);
    REQUIRE(std::count(arena_.begin(), arena_.begin() + kGuard, 0xFF) == kGuard);
    REQUIRE(std::count(arena_.end() - kGuard, arena_.end(), 0xFF) == kGuard);
    return status;
  }

  std::vector<Tensor> Run(Tensors inputs, int expected_status = 0) {
    std::vector<const void*> from(artifact_.info.inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) from[i] = inputs[i].bytes().data();
    std::vector<Tensor> outputs;
    std::vector<void*> to;
    for (const TensorInfo& output : artifact_.info.outputs)
      to.push_back(outputs.emplace_back(output.type).mutable_bytes().data());
    REQUIRE(Call("net_run", from.data(), to.data()) == expected_status);
    return outputs;
  }

 private:
  static constexpr size_t kGuard = 4096;

  TempDir dir_;
  Artifact artifact_;
  std::shared_ptr<void> library_;
  Bytes arena_;  // Of the stated size, with a guard on either side. It starts out dirty.
};

}  // namespace kiln::test
