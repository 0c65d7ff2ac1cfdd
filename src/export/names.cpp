#include "export/names.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <gnu/lib-names.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "codegen/digest.h"
#include "ir/print.h"

namespace opsmith {
namespace {

constexpr std::size_t kLongestName = 100;
constexpr std::size_t kHashLength = 8;

// clang-format off
/// The keywords of C and C++, lower-case macros and types of their headers, and our own parameters.
constexpr std::string_view kReserved =
    " alignas alignof alloca and and_eq asm assert at_quick_exit atexit auto bitand bitor bool"
    " break case catch char class co_await co_return co_yield compl complex concept const"
    " const_cast consteval constexpr constinit continue decltype default delete do double"
    " dynamic_cast else enum errno explicit export extern false fd_mask fd_set float for fpclassify"
    " friend goto i386 if imaginary inline int isfinite isgreater isgreaterequal isless islessequal"
    " islessgreater isnormal isunordered linux long main math_errhandling mutable namespace new"
    " noexcept noreturn not not_eq nullptr offsetof operator or or_eq parallel_for private"
    " protected pthread_atfork public register reinterpret_cast requires restrict return short"
    " signbit signed sizeof static static_assert static_cast std stderr stdin stdout stream struct"
    " switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual"
    " u_char u_int u_long u_short uint ulong union unix unsigned ushort using va_arg va_copy va_end"
    " va_list va_start virtual void volatile while xor xor_eq ";

/// In a folder that is searched for headers, NAME.h would hide the system's.
constexpr std::string_view kSystemHeaders =
    " ctype dirent dlfcn endian fcntl features fenv inttypes iso646 libintl limits locale malloc"
    " math memory omp pthread sched semaphore setjmp stdalign stdarg stdatomic stdbool stddef stdint"
    " stdio stdlib stdnoreturn string strings tgmath threads uchar unistd wchar wctype ";
// clang-format on

bool is_among(std::string_view words, const std::string& name) {
  return words.find(" " + name + " ") != std::string_view::npos;
}

/// Words of letters and digits, joined by single underscores.
std::string words_of(std::string_view name) {
  std::string words;
  for (const char letter : as_identifier(name).substr(0, kLongestName)) {
    if (letter != '_' || (!words.empty() && words.back() != '_')) words += letter;
  }
  if (words.ends_with('_')) words.pop_back();
  return words;
}

bool is_reserved(const std::string& name) {
  const auto is_lower = [](unsigned char letter) { return std::islower(letter) != 0; };
  // Macros are in capitals.
  return std::ranges::none_of(name, is_lower) || std::isdigit(name[0]) != 0 ||
         name.starts_with("opsmith") || name.starts_with("cuda") || is_among(kReserved, name);
}

bool is_in_c_library(const std::string& name) {
  static void* const maths = dlopen(LIBM_SO, RTLD_LAZY);  // Its search includes libc.
  return dlsym(maths, name.c_str()) != nullptr;
}

/// Names that differ in a letter or a digit stay apart, or one kernel's files would replace
/// another's.
std::string distinct_identifier(std::string_view name) {
  const auto is_ascii = [](unsigned char letter) { return letter < 128; };
  if (name.size() > kLongestName || !std::ranges::all_of(name, is_ascii)) {
    const std::string words = words_of(name.substr(0, kLongestName - kHashLength - 1));
    return fmt::format("{}_{:.{}}", words.empty() ? "kernel" : words, digest({name}), kHashLength);
  }
  return as_identifier(name) == name && !name.starts_with('_') ? std::string(name) : words_of(name);
}

}  // namespace

std::string function_name(std::string_view wanted) {
  const std::string name = distinct_identifier(wanted);
  if (name.empty()) return "kernel";
  const bool is_taken = is_reserved(name) || name.ends_with("_t") ||
                        is_among(kSystemHeaders, name) || is_in_c_library(name);
  return is_taken ? "kernel_" + name : name;
}

void rename_parameters(std::vector<CParameter>& parameters) {
  std::set<std::string> taken;
  for (CParameter& parameter : parameters) {
    std::string stem = words_of(parameter.name);
    if (stem.empty()) stem = "arg";
    if (is_reserved(stem)) stem.insert(0, "arg_");
    if (stem.ends_with("_t")) stem += '_';
    parameter.name = stem;
    for (int count = 2; !taken.insert(parameter.name).second; ++count)
      parameter.name = fmt::format("{}_{}", stem, count);
  }
}

}  // namespace opsmith
