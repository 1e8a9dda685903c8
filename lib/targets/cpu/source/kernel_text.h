// The text of lib/kernels, which is compiled into the compiler, so that generated source has the runtime's own kernels.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace kiln::cpu {

/// What must come before any other include: the arithmetic's rules, the choice of vectors, and the standard headers.
std::string_view KernelPreamble();

/// The declarations that `code` needs, directly or not, without their namespace. `Vector` names the best vector type
/// that the compiler's flags allow. `forms` is the initialiser of kForms.
std::string KernelsFor(std::string_view code, std::string_view forms);

/// "UnaryOp::kExp" for an enum of the kernels and one of its codes.
std::string EnumeratorOf(std::string_view type, size_t code);

}  // namespace kiln::cpu
