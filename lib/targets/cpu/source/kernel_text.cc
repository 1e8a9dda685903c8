// This is no parser. It relies on the kernels being formatted, with one declaration after another in one namespace.
#include "targets/cpu/source/kernel_text.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include "kiln/base/status.h"

namespace kiln {
std::map<std::string_view, std::string_view> KernelFiles();  // From kiln_embed_text.
}  // namespace kiln

namespace kiln::cpu {
namespace {

constexpr std::string_view kPreamble =
    R"(// Integer results are the same on every processor only if each float operation is rounded as it is written.
#if defined(__FAST_MATH__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || defined(_M_FP_FAST)
#error "compile this file without -ffast-math, -Ofast and -ffinite-math-only"
#elif defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || defined(__NO_SIGNED_ZEROS__)
#error "compile this file without -funsafe-math-optimizations, -fassociative-math, -freciprocal-math and -fno-signed-zeros"
#elif defined(__FLT_EVAL_METHOD__) && (__FLT_EVAL_METHOD__ == 2 || __FLT_EVAL_METHOD__ < 0)
#error "x87 arithmetic keeps more bits than a float has; compile this file with -msse2 -mfpmath=sse"
#endif
static_assert(sizeof(1.0) == sizeof(double), "compile this file without -fsingle-precision-constant");
#if defined(__clang__)
// Clang does not reveal its other unsafe-math flags, but lets a file undo them.
#if defined(__x86_64__) || defined(__aarch64__)
#pragma float_control(precise, on)
#endif
#pragma clang fp reassociate(off) contract(off)
#pragma clang diagnostic ignored "-Woverlength-strings"
#else
#pragma GCC optimize("fp-contract=off", "tree-vectorize")
#pragma GCC diagnostic ignored "-Wpsabi"
#endif
// Which helpers are called depends on the vector type.
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-const-variable"

#if defined(KILN_PORTABLE)
#elif defined(__x86_64__) && defined(__AVX2__) && defined(__FMA__)
#define KILN_AVX2
#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define KILN_AVX512
#endif
#elif defined(__x86_64__) && defined(__SSE2__)
#define KILN_SSE2
#elif defined(__aarch64__) && defined(__ARM_NEON)
#define KILN_NEON
#else
#define KILN_PORTABLE
#endif

#if defined(KILN_AVX2) || defined(KILN_SSE2)
// GCC 12's own AVX-512 intrinsics set off these warnings.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(KILN_NEON)
#include <arm_neon.h>
#endif

#if defined(__unix__) || defined(__APPLE__) || defined(_WIN32)
#define KILN_HAS_FENV
#include <fenv.h>
#endif

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the weights are stored for a little-endian processor"
#endif
)";

constexpr std::string_view kVectorChoice = R"(#if defined(KILN_AVX512) && defined(__AVX512VNNI__)
using Vector = Avx512Vnni;
#elif defined(KILN_AVX512)
using Vector = Avx512;
#elif defined(KILN_AVX2)
using Vector = Avx2;
#elif defined(KILN_SSE2)
using Vector = Sse2;
#elif defined(KILN_NEON)
using Vector = Neon;
#else
using Vector = Portable;
#endif

)";

// The macro that a file's declarations depend on, if any.
std::string GuardOf(std::string_view file) {
  constexpr std::string_view kPrefix = "vector_";
  if (!file.starts_with(kPrefix) || file == "vector_bytes.h") return "";
  return "KILN_" + absl::AsciiStrToUpper(std::string(file.substr(kPrefix.size(), file.find('.') - kPrefix.size())));
}

bool IsWordLetter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// Words and single marks, without comments.
std::vector<std::string_view> Tokens(std::string_view code) {
  std::vector<std::string_view> tokens;
  for (size_t begin = 0, end = 0; begin < code.size(); begin = end) {
    end = begin + 1;
    if (code.substr(begin).starts_with("//")) {
      end = std::min(code.find('\n', begin), code.size());
    } else if (!absl::ascii_isspace(code[begin])) {
      while (IsWordLetter(code[begin]) && end < code.size() && IsWordLetter(code[end])) ++end;
      tokens.push_back(code.substr(begin, end - begin));
    }
  }
  return tokens;
}

// The word before the first mark that can follow a declared name. Template parameters and attributes do not count.
std::string_view DeclaredName(const std::vector<std::string_view>& tokens) {
  int depth = 0;
  for (size_t i = 0; i + 1 < tokens.size(); ++i) {
    const std::string_view token = tokens[i];
    depth += (token == "<" || token == "[") - (token == ">" || token == "]");
    if (depth > 0 || !IsWordLetter(token[0])) continue;
    const bool starts_scope = tokens[i + 1] == ":" && tokens[i + 2] == ":";
    const bool starts_attribute = tokens[i + 1] == "[" && tokens[i + 2] == "[";
    if (!starts_scope && !starts_attribute && tokens[i + 1].find_first_of("({[=:;") == 0) return token;
  }
  return "";
}

struct Declaration {
  std::string guard;
  std::string text;  // With the comment above it.
  std::string name;
  bool is_plain_enum = false;

  // A plain enum's enumerators are used without its name.
  bool Declares(std::string_view word) const {
    if (word == name) return true;
    return is_plain_enum && word.starts_with('k') && std::ranges::count(Tokens(text), word) > 0;
  }
};

void Split(std::string_view file, std::set<std::string_view>& done, std::vector<Declaration>& declarations) {
  static const auto kFiles = KernelFiles();
  constexpr std::string_view kInclude = "#include \"kernels/";
  if (!done.insert(file).second) return;
  std::string text;
  int64_t depth = 0;
  for (const std::string& line : std::vector<std::string>(absl::StrSplit(std::string(kFiles.at(file)), '\n'))) {
    if (line.starts_with(kInclude)) {
      const std::string included = line.substr(kInclude.size(), line.rfind('"') - kInclude.size());
      Split(kFiles.find(included)->first, done, declarations);
    }
    if (depth == 0 && (line.empty() || line[0] == '#' || line.starts_with("namespace") || line[0] == '}')) {
      text.clear();
      continue;
    }
    if (line.starts_with("// NOLINT")) continue;
    text += line + "\n";
    const std::vector<std::string_view> tokens = Tokens(line);
    depth += std::ranges::count(tokens, "{") - std::ranges::count(tokens, "}");
    if (depth > 0 || tokens.empty() || (tokens.back() != ";" && tokens.back() != "}")) continue;
    const std::string name(DeclaredName(Tokens(text)));
    declarations.push_back({GuardOf(file), text, name, text.find("enum " + name) != std::string::npos});
    text.clear();
  }
}

// Each comes after those that it uses.
const std::vector<Declaration>& Declarations() {
  static const std::vector<Declaration> kAll = [] {
    std::vector<Declaration> all;
    std::set<std::string_view> done;
    for (const auto& [file, text] : KernelFiles()) Split(file, done, all);
    all.push_back({"", std::string(kVectorChoice), "Vector"});
    return all;
  }();
  return kAll;
}

std::set<std::string_view> NamesNeededBy(std::string_view code) {
  std::set<std::string_view> needed;
  for (std::vector<std::string_view> left = Tokens(code); !left.empty();) {
    const std::string_view name = left.back();
    left.pop_back();
    if (!needed.insert(name).second) continue;
    for (const Declaration& declaration : Declarations()) {
      if (!declaration.Declares(name)) continue;
      std::ranges::copy(Tokens(declaration.text), std::back_inserter(left));
    }
  }
  return needed;
}

}  // namespace

std::string_view KernelPreamble() { return kPreamble; }

std::string KernelsFor(std::string_view code, std::string_view forms) {
  const std::set<std::string_view> needed = NamesNeededBy(code);
  std::string text;
  std::string guard;
  const auto enter = [&](const std::string& next) {
    if (next == guard) return;
    if (!guard.empty()) text += "#endif\n\n";
    if (!next.empty()) text += Formatted("#if defined(%s)\n\n", next);
    guard = next;
  };
  for (const Declaration& declaration : Declarations()) {
    if (!needed.contains(declaration.name)) continue;
    enter(declaration.guard);
    text += declaration.name == "kForms" ? Formatted("inline constexpr Forms kForms = %s;\n", forms) : declaration.text;
    text += "\n";
  }
  enter("");
  return text;
}

std::string EnumeratorOf(std::string_view type, size_t code) {
  const std::vector<std::string_view> tokens =
      Tokens(std::ranges::find(Declarations(), type, &Declaration::name)->text);
  const auto first = static_cast<size_t>(std::ranges::find(tokens, "{") - tokens.begin()) + 1;
  return Formatted("%s::%s", type, tokens.at(first + 2 * code));
}

}  // namespace kiln::cpu
