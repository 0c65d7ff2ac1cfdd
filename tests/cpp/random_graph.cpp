#include <algorithm>
#include <numeric>
#include <ranges>

#include "ir/build.h"
#include "ir/tape.h"
#include "random_kernel.h"

namespace opsmith::testing {
namespace {

constexpr std::int64_t kMostPoints = 40'000;

class GraphMaker {
 public:
  explicit GraphMaker(Random& random) : random_(random), pool_(builder_.pool()) {}

  RandomKernel make() {
    arrays_.push_back(new_input(random_shape()));
    const std::vector<StageId (GraphMaker::*)(StageId)> operations{
        &GraphMaker::pointwise, &GraphMaker::pointwise, &GraphMaker::pointwise,
        &GraphMaker::transpose, &GraphMaker::slice,     &GraphMaker::reshape,
        &GraphMaker::join,      &GraphMaker::stencil,   &GraphMaker::reduce,
        &GraphMaker::normalise, &GraphMaker::normalise, &GraphMaker::contract,
        &GraphMaker::scan,      &GraphMaker::gather,    &GraphMaker::scatter,
        &GraphMaker::assign,    &GraphMaker::contract};
    for (int count = random_.between(1, 8); count > 0; --count) {
      const StageId source = random_.one_in(3) ? random_.among(arrays_) : arrays_.back();
      const StageId made = (this->*random_.among(operations))(source);
      if (made != source && points(builder_.graph()[made].extents) <= kMostPoints * 8 &&
          points(shape(made)) <= kMostPoints) {
        arrays_.push_back(made);
      }
    }
    add_outputs();
    return {builder_.graph(), sizes_};
  }

 private:
  [[nodiscard]] Exprs shape(StageId id) const {
    const std::span<const Expr> extents = builder_.graph()[id].shape();
    return {extents.begin(), extents.end()};
  }
  [[nodiscard]] DType dtype(StageId id) const { return builder_.graph()[id].dtype; }
  [[nodiscard]] std::int64_t points(const Exprs& extents) const {
    return estimate(product(pool_, extents));
  }
  int any_axis(const Exprs& extents) {
    return random_.between(0, static_cast<int>(extents.size()) - 1);
  }

  Expr random_extent() {
    const int value = random_.one_in(40)
                          ? 0
                          : random_.among<int>({1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 33, 64, 70});
    if (!random_.one_in(4)) return pool_.index(value);
    return sizes_.emplace_back(builder_.size("n" + std::to_string(sizes_.size()), value,
                                             random_.between(0, std::min(value, 2))));
  }

  Exprs random_shape() {
    if (random_.one_in(12)) return {pool_.index(random_.between(3000, 30000))};
    Exprs extents(random_.between(1, 3));
    for (Expr& extent : extents) extent = random_extent();
    if (points(extents) > kMostPoints) extents.pop_back();
    return extents;
  }

  DType random_dtype() {
    using enum DType;
    return random_.among<DType>(
        {F32, F32, F32, F32, F64, F16, BF16, I32, I32, I64, I16, I8, U8, U32, U64, Bool});
  }

  /// In any axis order; sometimes with gaps, backward, or at odd addresses.
  Exprs random_strides(DType type, const Exprs& extents) {
    std::vector<int> order(extents.size());
    std::iota(order.begin(), order.end(), 0);
    if (random_.one_in(3)) random_.shuffle(order);
    Exprs strides(extents.size());
    Expr step = pool_.index(size_of(type) + (random_.one_in(16) ? 1 : 0));
    for (const auto axis : std::views::reverse(order)) {
      if (random_.one_in(8)) step = step * random_.between(2, 3);
      strides[axis] = random_.one_in(8) ? -step : step;
      step = step * max(extents[axis], 1);
    }
    return strides;
  }

  StageId new_input(const Exprs& extents) {
    const DType type = random_dtype();
    return inputs_.emplace_back(builder_.input("x" + std::to_string(inputs_.size()), type, extents,
                                               random_strides(type, extents)));
  }

  /// An element in a type that has arithmetic.
  [[nodiscard]] Expr element(StageId id, const Exprs& indices) const {
    const Expr value = builder_.graph().read(id, indices);
    return is_half(value.dtype())         ? cast(DType::F32, value)
           : value.dtype() == DType::Bool ? cast(DType::U8, value)
                                          : value;
  }

  /// Floats become small whole numbers, whose sums are exact.
  static Expr tame(Expr value) {
    return is_float(value.dtype()) ? unary(Op::Rint, min(max(value, -9), 9)) : value;
  }

  Combiner random_combiner(DType type) {
    if (!is_float(type) && random_.one_in(5)) return Combiner::Product;
    return random_.among<Combiner>({Combiner::Sum, Combiner::Sum, Combiner::Min, Combiner::Max});
  }

  Expr mix(Expr a, Expr b) {
    b = cast(a.dtype(), b);
    if (random_.one_in(6)) return select(lt(a, b), a * b + a, b - like(b, 3));
    if (is_float(a.dtype()))
      return binary(random_.among<Op>({Op::Add, Op::Sub, Op::Mul, Op::Min, Op::Max}), a, b / 3);
    using enum Op;
    return binary(random_.among<Op>({Add, Sub, Mul, Min, Max, FloorDiv, Mod, Xor, Shl, Shr}), a,
                  random_.one_in(4) ? like(a, random_.between(-3, 12)) : b);
  }

  StageId pointwise(StageId source) {
    const Exprs extents = shape(source);
    const Exprs axes = axes_of(extents);
    std::vector<StageId> alike = arrays_;
    std::erase_if(alike, [&](StageId id) { return shape(id) != extents; });
    Expr other;
    if (!alike.empty() && random_.one_in(2)) {
      other = element(random_.among(alike), axes);
    } else if (!axes.empty() && random_.one_in(5)) {
      other = cast(DType::I64, axes[any_axis(extents)] * 2 - axes[any_axis(extents)] % 3);
    } else {
      Exprs kept_extents;
      Exprs kept_axes;
      for (std::size_t axis = 0; axis < axes.size(); ++axis) {
        if (random_.one_in(3)) continue;
        kept_extents.push_back(extents[axis]);
        kept_axes.push_back(axes[axis]);
      }
      other = element(new_input(kept_extents), kept_axes);
    }
    const Expr value = mix(element(source, axes), other);
    return builder_.map(extents, random_.one_in(4) ? cast(random_dtype(), value) : value);
  }

  StageId transpose(StageId source) {
    const Exprs old = shape(source);
    std::vector<int> order(old.size());
    std::iota(order.begin(), order.end(), 0);
    random_.shuffle(order);
    Exprs extents;
    for (const int axis : order) extents.push_back(old[axis]);
    Exprs indices(old.size());
    for (std::size_t i = 0; i < order.size(); ++i) indices[order[i]] = axes_of(extents)[i];
    return builder_.map(extents, builder_.graph().read(source, indices));
  }

  /// A stage that differs from `source` along one axis: it has `extent(old extent)` there, and its
  /// value comes from `value(position, old extent, element at a position)`.
  StageId along_axis(StageId source, const auto& extent, const auto& value) {
    Exprs extents = shape(source);
    if (extents.empty()) return source;
    const int axis = any_axis(extents);
    const Expr old = extents[axis];
    extents[axis] = extent(old);
    const auto at = [&](Expr position) {
      Exprs indices = axes_of(extents);
      indices[axis] = position;
      return element(source, indices);
    };
    return builder_.map(extents, value(axes_of(extents)[axis], old, at));
  }

  StageId slice(StageId source) {
    const int start = random_.between(0, 2);
    const int step = random_.among<int>({1, 1, 2, 3});
    const bool reverses = random_.one_in(3);
    return along_axis(
        source, [&](Expr n) { return ceil_div(max(n - start, 0), step); },
        [&](Expr i, Expr n, const auto& at) {
          return at(reverses ? n - 1 - start - i * step : i * step + start);
        });
  }

  StageId join(StageId source) {
    const int pad = random_.between(1, 3);
    const int kind = random_.between(0, 4);
    const auto extent = [&](Expr n) { return kind == 0 ? n + 2 * pad : n * 2; };
    return along_axis(source, extent, [&](Expr i, Expr n, const auto& at) {
      switch (kind) {
        case 0: return builder_.choose(le(pad, i) & lt(i, n + pad), at(i - pad), like(at(i), 7));
        case 1: return builder_.choose(lt(i, n), at(i), at(i - n) + 1);
        case 2: return at(floor_div(i, 2));
        case 3: return at((i + pad) % n);
        default: return at(max(min(i - pad, n - 1), 0));
      }
    });
  }

  StageId stencil(StageId source) {
    const int width = random_.between(1, 3);
    return along_axis(
        source, [&](Expr n) { return max(n - width, 0); },
        [&](Expr i, Expr, const auto& at) {
          if (random_.one_in(2)) return mix(at(i), at(i + width));
          const Expr k = pool_.ranged("k", pool_.index(0), pool_.index(width + 1));
          return builder_.reduction(random_combiner(at(i).dtype()), tame(at(i + k)), {k});
        });
  }

  StageId reshape(StageId source) {
    const Exprs old = shape(source);
    Exprs extents = old;
    random_.shuffle(extents);
    if (extents.size() > 1 && random_.one_in(2)) {
      extents[0] = extents[0] * extents.back();
      extents.pop_back();
    } else if (!extents.empty() && (extents[0] % 4).is(0)) {
      extents[0] = floor_div(extents[0], 4);
      extents.push_back(pool_.index(4));
    }
    Expr flat = pool_.index(0);
    for (std::size_t axis = 0; axis < extents.size(); ++axis)
      flat = flat * extents[axis] + axes_of(extents)[axis];
    Exprs indices(old.size());
    for (std::size_t axis = old.size(); axis-- > 0; flat = floor_div(flat, old[axis]))
      indices[axis] = flat % old[axis];
    return builder_.map(extents, builder_.graph().read(source, indices));
  }

  /// The reduction over some axes, and the axes that it keeps.
  std::pair<StageId, std::vector<int>> reduce_some(StageId source) {
    const Exprs old = shape(source);
    std::vector<int> order(old.size());
    std::iota(order.begin(), order.end(), 0);
    random_.shuffle(order);
    const int rank = random_.between(0, std::max(static_cast<int>(old.size()) - 1, 0));
    Exprs extents;
    for (const int axis : order) extents.push_back(old[axis]);
    Exprs indices(old.size());
    for (std::size_t i = 0; i < order.size(); ++i) indices[order[i]] = axes_of(extents)[i];
    const Expr term = tame(element(source, indices));
    order.resize(rank);
    return {builder_.reduce(extents, rank, random_combiner(term.dtype()), term), order};
  }

  StageId reduce(StageId source) { return reduce_some(source).first; }

  StageId normalise(StageId source) {
    const auto [total, kept] = reduce_some(source);
    const Exprs axes = axes_of(shape(source));
    Exprs indices;
    for (const int axis : kept) indices.push_back(axes[axis]);
    return builder_.map(shape(source), mix(element(source, axes), element(total, indices)));
  }

  /// Over the last axis, with weights that may have some of the others; sometimes over a window
  /// too.
  StageId contract(StageId source) {
    const Exprs old = shape(source);
    if (old.empty()) return source;
    const int rank = static_cast<int>(old.size());
    const int window = rank > 1 && random_.one_in(3) ? random_.between(2, 3) : 1;
    const int stride = window > 1 ? random_.between(1, 2) : 1;
    Exprs extents = old;
    extents.insert(extents.end() - 1, random_extent());
    extents.push_back(pool_.index(window));
    if (rank > 1) extents[rank - 2] = ceil_div(max(old[rank - 2] - (window - 1), 0), stride);
    if (points(extents) > 8 * kMostPoints) return source;

    const Exprs axes = axes_of(extents);
    Exprs indices(axes.begin(), axes.begin() + rank - 1);
    if (rank > 1) indices.back() = indices.back() * stride + axes.back();
    indices.push_back(axes[rank]);
    std::vector<int> weight_axes{rank - 1, rank, rank + 1};
    if (rank > 2 && random_.one_in(2)) weight_axes.push_back(0);
    random_.shuffle(weight_axes);
    Exprs weight_shape;
    Exprs weight_indices;
    for (const int axis : weight_axes) {
      weight_shape.push_back(extents[axis]);
      weight_indices.push_back(axes[axis]);
    }
    const Expr value = factor(source, indices);
    Expr weight = factor(new_input(weight_shape), weight_indices);
    if (weight.dtype() != value.dtype()) weight = tame(cast(value.dtype(), weight));
    if (random_.one_in(8)) return builder_.reduce(extents, rank, Combiner::Min, value + weight);
    return builder_.reduce(extents, rank, Combiner::Sum, value * weight);
  }

  /// A small number: narrow integers as they are for dot products, and others computed in the sum
  /// or by a stage before it.
  Expr factor(StageId id, const Exprs& indices) {
    const auto small = [&](const Exprs& at) {
      const Expr value = element(id, at);
      if (size_of(value.dtype()) <= 2) return cast(DType::I32, value);
      return is_float(value.dtype()) ? tame(value) : cast(DType::I32, cast(DType::I8, value));
    };
    if (random_.one_in(2)) return small(indices);
    return builder_.graph().read(builder_.map(shape(id), small(axes_of(shape(id)))), indices);
  }

  StageId scan(StageId source) {
    const Exprs extents = shape(source);
    if (extents.empty()) return source;
    const Expr value = tame(element(source, axes_of(extents)));
    return builder_.scan(extents, any_axis(extents), random_combiner(value.dtype()), value);
  }

  /// A checked position that depends on data. Rarely, it can be out of range.
  Expr position_from_data(Expr count, Expr index, Expr extent) {
    const Expr raw = cast(DType::I64, element(new_input({count}), {index})) * 37;
    const Expr n = cast(DType::I64, extent);
    return builder_.checked(raw % (n * 2 + (random_.one_in(16) ? 1 : 0)) - n, extent, 0, true);
  }

  StageId gather(StageId source) {
    const Expr count = random_extent();
    return along_axis(
        source, [&](Expr) { return count; },
        [&](Expr i, Expr n, const auto& at) { return at(position_from_data(count, i, n)); });
  }

  StageId scatter(StageId source) {
    const Exprs extents = shape(source);
    if (extents.empty()) return source;
    const int axis = any_axis(extents);
    Exprs domain = extents;
    domain[axis] = random_extent();
    if (points(domain) > kMostPoints) return source;
    Exprs targets = axes_of(domain);
    const Expr value = element(domain == extents ? source : new_input(domain), targets);
    targets[axis] = position_from_data(domain[axis], targets[axis], extents[axis]);
    const Combiner combiner =
        random_.one_in(2) ? Combiner::Replace : random_combiner(dtype(source));
    return builder_.scatter(source, domain, targets, cast(dtype(source), value), combiner,
                            random_.one_in(3) ? lt(value, 2) : Expr());
  }

  StageId assign(StageId source) {
    const int start = random_.between(0, 4);
    const int count = random_.between(1, 9);
    return along_axis(
        source, [](Expr n) { return n; },
        [&](Expr i, Expr n, const auto& at) {
          const Expr inside = count == 1 ? eq(i, start) : le(start, i) & lt(i, start + count);
          return builder_.choose(inside, at(random_.one_in(2) ? i : n - 1 - i) * 2, at(i));
        });
  }

  /// Of the whole input, or of a slice that is given either as a condition or as targets.
  void update(StageId input, StageId id) {
    const Exprs extents = shape(id);
    const Exprs axes = axes_of(extents);
    const Expr fresh = cast(dtype(input), builder_.graph().read(id, axes));
    if (extents.empty() || random_.one_in(2))
      return builder_.update(input, builder_.map(extents, fresh));
    const std::size_t axis = random_.one_in(2) ? 0 : extents.size() - 1;
    const std::int64_t step = random_.one_in(3) ? 2 : 1;
    const Expr start = floor_div(extents[axis], 3);
    Exprs domain = extents;
    domain[axis] = floor_div(extents[axis], 2 * step);
    const Expr offset = axes[axis] - start;
    const Expr inside = le(0, offset) & lt(offset, domain[axis] * step) & eq(offset % step, 0);
    const StageId changed =
        builder_.map(extents, select(inside, fresh, builder_.graph().read(input, axes)));
    if (random_.one_in(2)) return builder_.update(input, changed);
    Exprs targets = axes_of(domain);
    targets[axis] = start + targets[axis] * step;
    builder_.update_part(input, changed, domain, targets);
  }

  void add_outputs() {
    std::vector<StageId> updatable = inputs_;
    for (const StageId id : arrays_) {
      if (id != arrays_.back() && !random_.one_in(3)) continue;
      const Exprs extents = shape(id);
      random_.shuffle(updatable);
      const auto input =
          std::ranges::find(updatable, extents, [&](StageId other) { return shape(other); });
      if (input != updatable.end() && *input != id && random_.one_in(2)) {
        update(*input, id);
        updatable.erase(input);
      } else {
        builder_.result(id, random_.one_in(2) ? random_strides(dtype(id), extents)
                                              : dense_strides(dtype(id), extents));
      }
    }
  }

  Random& random_;
  GraphBuilder builder_{"fuzz"};
  ExprPool& pool_;
  Exprs sizes_;
  std::vector<StageId> inputs_;
  std::vector<StageId> arrays_;
};

}  // namespace

RandomKernel random_kernel(Random& random) { return GraphMaker(random).make(); }

}  // namespace opsmith::testing
