#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace opsmith {

/// Sized integers wrap. Index is a 64-bit integer that is known not to, which is what lets the
/// simplifier treat it as a mathematical integer. F16 and BF16 are storage formats: they can be
/// read, selected, cast and stored, and arithmetic happens in F32.
enum class DType : std::uint8_t {
  // clang-format off
  Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, Index
  // clang-format on
};

struct Type {
  DType dtype = DType::Index;
  int lanes = 1;

  constexpr Type(DType element, int count = 1)  // NOLINT(google-explicit-constructor)
      : dtype(element), lanes(count) {}
  bool operator==(const Type&) const = default;
};

constexpr bool is_float(DType t) { return t >= DType::F16 && t <= DType::F64; }
constexpr bool is_half(DType t) { return t == DType::F16 || t == DType::BF16; }
constexpr bool is_unsigned(DType t) { return t >= DType::U8 && t <= DType::U64; }
constexpr bool is_signed(DType t) {
  return (t >= DType::I8 && t <= DType::I64) || t == DType::Index;
}
constexpr bool is_integer(DType t) { return is_signed(t) || is_unsigned(t); }

/// The type in which arithmetic on `dtype` is done.
constexpr DType working_type(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

/// Bytes in memory.
int size_of(DType dtype);
inline int bits_of(DType dtype) { return 8 * size_of(dtype); }

/// NumPy's name for the type, or "index".
std::string_view name_of(DType dtype);
std::optional<DType> dtype_named(std::string_view name);

}  // namespace opsmith
