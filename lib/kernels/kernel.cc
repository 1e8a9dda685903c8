#include "kernels/kernel.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <new>

#include "kernels/all.h"

namespace kiln::kernels {
namespace {

// A type-erased kernel definition. An optional member that the kernel lacks is null.
struct Definition {
  const char* name;
  const char* failure;
  bool is_vectorized, runs_in_place, is_conv;
  void (*construct)(void*);
  std::span<const Field> (*fields)();
  void (*operands)(const void*, OperandList&);
  bool (*is_sound)(const void*);
  Kernel::RowParameter (*rows)(void*);
  int (*granule)(const void*);
  Region (*share)(const void*, Part);
  double (*cycles)(const void*);
  void (*need_forms)(const void*, Forms&);
  bool (*is_integer_only)(const void*);
};

// Kernels that inherit a member share the one function that calls it.
template <auto kMember, class Result, class Owner, class... Arguments>
constexpr auto Erased(Result (Owner::*)(Arguments...) const) {
  return [](const void* self, Arguments... arguments) {
    return (static_cast<const Owner*>(self)->*kMember)(arguments...);
  };
}
template <auto kMember>
constexpr auto kErased = Erased<kMember>(kMember);

template <class K>
constexpr Definition DefinitionOf() {
  static_assert(KernelDefinition<K> && sizeof(K) <= Kernel::kMaxBytes);
  Definition erased = {.name = K::kName,
                       .is_vectorized = !Scalar<K>,
                       .is_conv = std::is_base_of_v<ConvParams, K>,
                       .construct = [](void* place) { new (place) K{}; },
                       .fields = FieldsOf<K>,
                       .operands = kErased<&K::template Operands<OperandList>>};
  if constexpr (requires { K::kFailure; }) erased.failure = K::kFailure;
  if constexpr (requires { K::kInPlace; }) erased.runs_in_place = K::kInPlace;
  if constexpr (requires { &K::IsSound; }) erased.is_sound = kErased<&K::IsSound>;
  if constexpr (requires { &K::Granule; }) erased.granule = kErased<&K::Granule>;
  if constexpr (requires { &K::Share; }) erased.share = kErased<&K::Share>;
  if constexpr (requires { &K::Cycles; }) erased.cycles = kErased<&K::Cycles>;
  if constexpr (requires { &K::NeedForms; }) erased.need_forms = kErased<&K::NeedForms>;
  if constexpr (requires { &K::IsIntegerOnly; })
    erased.is_integer_only = [](const void* self) { return static_cast<const K*>(self)->IsIntegerOnly(); };
  if constexpr (requires { &K::Rows; })
    erased.rows = [](void* self) -> Kernel::RowParameter { return &static_cast<K*>(self)->Rows(); };
  return erased;
}

constexpr auto kDefinitions = []<class... K>(KernelList<K...>) {
  return std::array{DefinitionOf<K>()...};
}(AllKernels());

}  // namespace

void OperandList::Add(const char* name, Role role, int element, std::initializer_list<double> sizes) {
  double bytes = element;
  for (const double size : sizes) bytes *= size;
  operands.push_back({name, role, element, std::ranges::min(sizes) < 0 ? HUGE_VAL : bytes});
}

Kernel::Kernel(size_t index) : index_(index) { kDefinitions.at(index).construct(parameters_); }

size_t Kernel::IndexOf(std::string_view name) {
  return std::ranges::find(kDefinitions, name, &Definition::name) - kDefinitions.begin();
}

std::optional<Kernel> Kernel::Named(std::string_view name) {
  const size_t index = IndexOf(name);
  return index < kDefinitions.size() ? std::optional(Kernel(index)) : std::nullopt;
}

std::vector<Kernel> Kernel::All() {
  std::vector<Kernel> all;
  for (size_t index = 0; index < kDefinitions.size(); ++index) all.push_back(Kernel(index));
  return all;
}

std::optional<Kernel> Kernel::ForConv(const ConvParams& params) {
  for (size_t index = 0; index < kDefinitions.size(); ++index) {
    Kernel kernel(index);
    ConvParams* its = kernel.conv();
    if (its == nullptr || its->packing != params.packing || its->requantization != params.requantization) continue;
    *its = params;
    return kernel;
  }
  return std::nullopt;
}

std::string_view Kernel::name() const { return kDefinitions[index_].name; }
bool Kernel::is_vectorized() const { return kDefinitions[index_].is_vectorized; }
bool Kernel::runs_in_place() const { return kDefinitions[index_].runs_in_place; }
const char* Kernel::failure() const { return kDefinitions[index_].failure; }

std::span<const Field> Kernel::fields() const { return kDefinitions[index_].fields(); }

ConvParams* Kernel::conv() { return kDefinitions[index_].is_conv ? static_cast<ConvParams*>(parameters()) : nullptr; }

bool Kernel::IsSound() const {
  const auto is_sound = kDefinitions[index_].is_sound;
  return is_sound == nullptr || is_sound(parameters_);
}

std::vector<Operand> Kernel::Operands() const {
  OperandList list;
  kDefinitions[index_].operands(parameters_, list);
  return std::move(list.operands);
}

size_t Kernel::InputCount() const { return std::ranges::count_if(Operands(), &Operand::is_read); }

int64_t Kernel::ScratchBytes() const {
  for (const Operand& operand : Operands()) {
    if (operand.role == Operand::Role::kScratch) return static_cast<int64_t>(operand.bytes);
  }
  return 0;
}

Kernel::RowParameter Kernel::Rows() {
  const auto rows = kDefinitions[index_].rows;
  return rows != nullptr ? rows(parameters_) : RowParameter();
}

int Kernel::Granule() const {
  const auto granule = kDefinitions[index_].granule;
  return granule != nullptr ? granule(parameters_) : 1;
}

std::optional<Region> Kernel::Share(Part part) const {
  const auto share = kDefinitions[index_].share;
  return share != nullptr ? std::optional(share(parameters_, part)) : std::nullopt;
}

double Kernel::Cycles() const {
  const auto cycles = kDefinitions[index_].cycles;
  return cycles != nullptr ? cycles(parameters_) : 0;
}

void Kernel::NeedForms(Forms& forms) const {
  if (const auto need_forms = kDefinitions[index_].need_forms) need_forms(parameters_, forms);
}

bool Kernel::IsIntegerOnly() const {
  const auto is_integer_only = kDefinitions[index_].is_integer_only;
  return is_integer_only != nullptr && is_integer_only(parameters_);
}

}  // namespace kiln::kernels
