// A v3 layer or a v4 node once it is decoded: what it reads and writes, what it computes and what that would cost.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/k210/board.h"
#include "runtime/k210/kpu_encoding.h"
#include "runtime/k210/kpu_paths.h"
#include "runtime/k210/timing.h"

namespace kiln::k210 {

/// Fills a result, which starts as zeros, as the vendor's runtime does on a host: the same integers, and floats in the
/// same order. It cannot fail, since decoding has checked everything.
using Compute = std::function<void(std::span<const Tensor> inputs, Tensor& result)>;

struct Operation {
  /// The layer type or opcode, and the vendor's name for it.
  uint32_t code = 0;
  std::string name;

  std::vector<Place> inputs;
  /// Each receives the same result.
  std::vector<Place> outputs;
  /// Empty for a code that no runtime executes.
  Compute compute;
  /// Null for work on the CPU.
  std::shared_ptr<const KpuLayer> kpu_layer;
  /// Whether the result may take the place of an input of the same type.
  bool works_in_place = false;
  /// Whether it is a v3 dense layer with a ReLU, which some firmware leaves out.
  bool has_dense_activation = false;
  /// What the runtime allocates while it runs.
  int64_t heap_bytes = 0;

  int64_t macs = 0;
  /// Of its body and its entry in the table.
  int64_t file_bytes = 0;
  /// Estimates. A KPU layer has time on the CPU too if its result is copied out.
  double kpu_microseconds = 0, cpu_microseconds = 0;
  /// What the host model gets away with, but a board would not.
  std::vector<std::string> hazards;

  void Run(Board& board) const;
};

/// Builds an Operation from a body. Errors are sticky: the first is kept and later calls stay harmless, so the code for
/// an opcode needs no early returns.
class Decoder {
 public:
  struct Context {
    ByteView file;
    int64_t constant_bytes = 0, main_bytes = 0;
    int64_t weight_bytes = 1;
    const KpuPath* path = nullptr;
  };

  Decoder(const Context& context, ByteView body) : context_(context), body_(body) {}

  const Context& context() const { return context_; }
  ByteReader& body() { return body_; }
  Operation& operation() { return operation_; }

  template <Record T>
  T Read() {
    return body_.Read<T>();
  }
  Tensor ReadTensor(TensorType type);

  /// Each declares an operand or a result, and gives its number of elements, or 0 if the place is not inside its
  /// memory. `cold` makes the compiler optimise the decoders that call them for size, but not the arithmetic that those
  /// return.
  [[gnu::cold]] int64_t Input(Place place);
  [[gnu::cold]] int64_t Output(Place place);

  /// Unless `condition` holds, decoding fails with `fault`. Gives whether there has been no error so far.
  [[gnu::cold]] bool Require(bool condition, std::string_view fault);
  /// Unless `condition` holds, records a hazard. Decoding goes on.
  void Expect(bool condition, std::string_view hazard);
  void Cost(CpuWork work, int64_t count);

  /// Declares the maps of a KPU layer that runs `batches` times, checks it against the hardware's rules, and gives its
  /// arithmetic. The tables are parts of the file.
  Compute UseKpu(const KpuRegisters& registers, const KpuTables& tables, int64_t batches);

  StatusOr<Operation> Finish(Compute compute) &&;

 private:
  bool Check(const Place& place);

  const Context& context_;
  ByteReader body_;
  Operation operation_;
  Status status_;
};

/// How a format decodes one of its codes.
struct OperationType {
  uint32_t code;
  std::string_view name;
  Compute (*decode)(Decoder&);
};

/// Whether a place has a valid type and lies inside its memory.
Status CheckPlace(const Place& place, const Decoder::Context& context);

}  // namespace kiln::k210
