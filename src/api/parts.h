// What stands behind the classes of opsmith/opsmith.h.
#pragma once

#include <mutex>
#include <optional>

#include "execute/executable.h"
#include "graph/builder.h"
#include "ir/tape.h"
#include "opsmith/opsmith.h"

namespace opsmith::inline v1 {
namespace detail {

/// A tensor of a call.
struct Port {
  std::string name;
  int slot;
  bool is_complex = false;
};

struct Draft {
  GraphBuilder builder;
  std::vector<Port> inputs{};
  std::vector<Port> outputs{};
  Exprs scalars{};
};

/// A literal, or an expression in the axes of a shape.
struct Term {
  std::optional<Literal> literal{};
  std::shared_ptr<Draft> draft{};
  DType dtype = DType::Index;  ///< Halves have values of F32.
  Exprs shape{};
  Expr value{};
  StageId input = -1;
};

Kernel compile_draft(const Draft& draft);

}  // namespace detail

static_assert(static_cast<int>(Element::Float64) == static_cast<int>(DType::F64));
inline DType dtype_of(Element element) { return static_cast<DType>(element); }

}  // namespace opsmith::inline v1
