// The value of a tensor while a graph is built, and the views that need no stage.
#pragma once

#include <optional>
#include <span>

#include "composite/description.h"
#include "ir/expr.h"

namespace opsmith::composite {

using Position = std::span<const Expr>;

struct Array {
  Shape shape{};
  ElementType type{};
  /// The element, or its real and imaginary parts, written in `axes_for(shape)`. A 16-bit float is
  /// held as a float32.
  Exprs parts{};

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] ExprPool& pool() const { return parts[0].pool(); }
  [[nodiscard]] Expr at(Position index, int part = 0) const;
  /// The element at `index` of a shape that this one broadcasts to.
  [[nodiscard]] Expr broadcast_at(Position index, int part = 0) const;
};

Exprs extents_of(ExprPool& pool, const Shape& shape);
Exprs axes_for(ExprPool& pool, const Shape& shape);

/// Rounded to `dtype`, and held in its working type.
Expr rounded(DType dtype, Expr value);

/// By NumPy's rule.
std::optional<Shape> broadcast_shape(Shape a, Shape b);

/// The index in `to` that has the place in row-major order that `index` has in `from`.
Exprs reshaped_index(Position index, const Shape& from, const Shape& to);
Array reshaped(const Array& array, const Shape& shape);
/// Axis i of the result is axis `order[i]` of the array.
Array transposed(const Array& array, std::span<const std::int64_t> order);

/// The edge of a FRACTAL_NZ tile.
constexpr std::int64_t kTile = 16;
/// The matrices [..., M, N] that an array [..., N/16, M/16, 16, 16] stands for.
Array untiled(const Array& array);
/// The inverse. A side that is shorter than a tile stays whole, so a row or a column still
/// broadcasts. Gives nothing if a longer side is no multiple of 16.
std::optional<Array> tiled(const Array& array);

}  // namespace opsmith::composite
