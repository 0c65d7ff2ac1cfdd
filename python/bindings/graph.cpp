#include "graph.h"

#include <fmt/core.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "bindings.h"
#include "ir/build.h"
#include "ir/print.h"
#include "ir/tape.h"
#include "ir/walk.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace opsmith::python {
namespace {

using Pool = std::shared_ptr<ExprPool>;

Expr from_python(const Pool& pool, nb::handle value, DType dtype) {
  if (nb::isinstance<OwnedExpr>(value)) {
    const OwnedExpr& owned = *nb::inst_ptr<OwnedExpr>(value);
    if (owned.pool == pool) return owned.expr;
    throw Error(Error::Kind::Value, "a traced value is used outside the trace that made it",
                "return it from its kernel, and pass the result on");
  }
  if (is_float(dtype)) return pool->real(dtype, nb::cast<double>(nb::float_(value)));
  if (dtype == DType::Bool) return pool->boolean(static_cast<bool>(nb::bool_(value)));
  const auto integer = nb::steal(PyNumber_Index(value.ptr()));
  if (!integer.is_valid()) throw nb::python_error();
  const std::int64_t bits =
      dtype == DType::Index
          ? PyLong_AsLongLong(integer.ptr())
          : static_cast<std::int64_t>(PyLong_AsUnsignedLongLongMask(integer.ptr()));
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return pool->integer(dtype, bits);
}

template <typename T>
T known(const std::optional<T>& found, std::string_view kind, std::string_view name) {
  if (!found) throw nb::value_error(fmt::format("unknown {} '{}'", kind, name).c_str());
  return *found;
}

DType to_dtype(std::string_view name) { return known(dtype_named(name), "dtype", name); }

Combiner to_combiner(std::string_view name) {
  return known(combiner_named(name), "combiner", name);
}

StageId to_stage(const GraphBuilder& builder, int id) {
  ensure(id >= 0 && id < builder.graph().size(), "no such stage");
  return id;
}

OwnedExpr own(const GraphBuilder& builder, Expr e) { return {builder.graph().pool, e}; }

nb::object constant_of(const OwnedExpr& self) {
  const Expr e = self.expr;
  if (e.op() != Op::Const) return nb::none();
  if (is_float(e.dtype())) return nb::float_(Scalar{e->payload}.real());
  if (e.dtype() == DType::Bool) return nb::bool_(e->payload != 0);
  if (e.dtype() == DType::U64) return nb::int_(static_cast<std::uint64_t>(e->payload));
  return nb::int_(e->payload);
}

OwnedExpr apply_named(const GraphBuilder& builder, std::string_view name, const nb::args& values) {
  // A plain number takes the type of the last expression, which is never a select's condition.
  const std::size_t first_typed = name == "select" ? 1 : 0;
  DType dtype = DType::Index;
  for (std::size_t i = first_typed; i < values.size(); ++i) {
    if (nb::isinstance<OwnedExpr>(values[i])) dtype = to_expr(builder, values[i]).dtype();
  }
  Exprs args;
  for (const nb::handle value : values) {
    args.push_back(to_expr(builder, value, args.size() < first_typed ? DType::Bool : dtype));
  }
  const std::optional<Op> op = op_named(name);
  if (!op) return own(builder, call(known(math_function_named(name), "operation", name), args));
  if (is_unary(*op) && args.size() == 1) return own(builder, unary(*op, args[0]));
  if (is_binary(*op) && args.size() == 2) return own(builder, binary(*op, args[0], args[1]));
  ensure(args.size() == 3 && (op == Op::Select || op == Op::Fma), "wrong number of operands");
  return own(builder, (op == Op::Select ? select : fma)(args[0], args[1], args[2]));
}

void bind_operator(nb::class_<OwnedExpr>& type, std::string_view name, Op op) {
  for (const bool reflected : {false, true}) {
    type.def(fmt::format("__{}{}__", reflected ? "r" : "", name).c_str(),
             [op, reflected](const OwnedExpr& self, nb::handle other) {
               const Expr operand = from_python(self.pool, other, self.expr.dtype());
               return OwnedExpr{self.pool, reflected ? binary(op, operand, self.expr)
                                                     : binary(op, self.expr, operand)};
             });
  }
}

void bind_expr(nb::module_& module) {
  using Self = const OwnedExpr&;
  nb::class_<OwnedExpr> type(module, "Expr");
  type.def_prop_ro("dtype", [](Self self) { return name_of(self.expr.dtype()); })
      .def_prop_ro("operation", [](Self self) { return name_of(self.expr.op()); })
      .def_prop_ro("operands",
                   [](Self self) {
                     nb::list operands;
                     for (Expr arg : self.expr->args) operands.append(OwnedExpr{self.pool, arg});
                     return operands;
                   })
      .def_prop_ro("constant", constant_of)
      .def_prop_ro("hint", [](Self self) { return estimate(self.expr); })
      .def_prop_ro("is_uniform", [](Self self) { return is_uniform(self.expr); })
      .def_prop_ro("is_pure", [](Self self) { return is_pure(self.expr); })
      .def("__neg__", [](Self self) { return OwnedExpr{self.pool, -self.expr}; })
      .def(
          "__eq__", [](Self self, Self other) { return self.expr == other.expr; },
          nb::is_operator())
      .def("__hash__", [](Self self) { return self.expr->id; })
      .def("__repr__", [](Self self) { return to_string(self.expr); });
  for (const Op op : {Op::Add, Op::Sub, Op::Mul, Op::FloorDiv, Op::Mod}) {
    bind_operator(type, name_of(op), op);
  }
}

using Self = GraphBuilder&;
using Value = nb::handle;
using Name = std::string_view;

void bind_values(nb::class_<GraphBuilder>& type) {
  type.def("constant", [](Self g, Name dtype,
                          Value value) { return own(g, to_expr(g, value, to_dtype(dtype))); })
      .def("index", [](Self g, Value value) { return own(g, to_expr(g, value)); })
      .def("axes",
           [](Self g, Value extents) {
             nb::list axes;
             for (Expr axis : axes_of(to_exprs(g, extents))) axes.append(own(g, axis));
             return axes;
           })
      .def("variable",
           [](Self g, std::string name, Value extent) {
             return own(g, g.pool().ranged(std::move(name), g.pool().index(0), to_expr(g, extent)));
           })
      .def("apply", apply_named)
      .def("cast", [](Self g, Name dtype,
                      Value value) { return own(g, cast(to_dtype(dtype), to_expr(g, value))); })
      .def("bitcast",
           [](Self g, Name dtype, Value value) {
             return own(g, bitcast(to_dtype(dtype), to_expr(g, value)));
           })
      .def("substitute",
           [](Self g, Value value, Value replacements) {
             return own(g, substitute(to_expr(g, value),
                                      pair_up(to_exprs(g, replacements.attr("keys")()),
                                              to_exprs(g, replacements.attr("values")()))));
           })
      .def("read",
           [](Self g, int stage, Value indices) {
             return own(g, g.graph().read(to_stage(g, stage), to_exprs(g, indices)));
           })
      .def(
          "checked",
          [](Self g, Value index, Value extent, int axis, bool wraps) {
            return own(g, g.checked(to_expr(g, index), to_expr(g, extent), axis, wraps));
          },
          "index"_a, "extent"_a, "axis"_a, "wraps"_a)
      .def("require",
           [](Self g, Value condition, Value value, std::string cause, std::string remedy) {
             return own(g, g.require(to_expr(g, condition), to_expr(g, value), std::move(cause),
                                     std::move(remedy)));
           })
      .def("choose",
           [](Self g, Value condition, Value if_true, Value if_false) {
             return own(g,
                        g.choose(to_expr(g, condition), to_expr(g, if_true), to_expr(g, if_false)));
           })
      .def("reduction", [](Self g, Name combiner, Value term, Value variables) {
        return own(g, g.reduction(to_combiner(combiner), to_expr(g, term), to_exprs(g, variables)));
      });
}

void bind_stages(nb::class_<GraphBuilder>& type) {
  type.def("input",
           [](Self g, std::string name, Name dtype, Value shape, Value strides) {
             return g.input(std::move(name), to_dtype(dtype), to_exprs(g, shape),
                            to_exprs(g, strides));
           })
      .def("map", [](Self g, Value shape,
                     Value value) { return g.map(to_exprs(g, shape), to_expr(g, value)); })
      .def("reduce",
           [](Self g, Value extents, int rank, Name combiner, Value value) {
             return g.reduce(to_exprs(g, extents), rank, to_combiner(combiner), to_expr(g, value));
           })
      .def("scan",
           [](Self g, Value shape, int axis, Name combiner, Value value) {
             return g.scan(to_exprs(g, shape), axis, to_combiner(combiner), to_expr(g, value));
           })
      .def(
          "scatter",
          [](Self g, int base, Value domain, Value targets, Value value, Name combiner,
             Value condition) {
            return g.scatter(to_stage(g, base), to_exprs(g, domain), to_exprs(g, targets),
                             to_expr(g, value), to_combiner(combiner),
                             condition.is_none() ? Expr() : to_expr(g, condition));
          },
          "base"_a, "domain"_a, "targets"_a, "value"_a, "combiner"_a, "condition"_a = nb::none())
      .def("result",
           [](Self g, int stage, Value strides) {
             return g.result(to_stage(g, stage), to_exprs(g, strides));
           })
      .def("update_part",
           [](Self g, int input, int stage, Value domain, Value targets) {
             g.update_part(to_stage(g, input), to_stage(g, stage), to_exprs(g, domain),
                           to_exprs(g, targets));
           })
      .def("update",
           [](Self g, int input, int stage) { g.update(to_stage(g, input), to_stage(g, stage)); });
}

}  // namespace

Expr to_expr(const GraphBuilder& builder, nb::handle value, DType dtype) {
  return from_python(builder.graph().pool, value, dtype);
}

Exprs to_exprs(const GraphBuilder& builder, nb::handle values) {
  Exprs exprs;
  for (const nb::handle value : values) exprs.push_back(to_expr(builder, value));
  return exprs;
}

void bind_graph(nb::module_& module) {
  module.attr("MAX_RANK") = kMaxRank;
  module.attr("MAX_STAGES") = kMaxStages;
  module.attr("MAX_SYMBOLIC_SIZE") = kMaxSymbolicSize;
  const nb::dict arities;
  for (const MathInfo& function : math_functions())
    arities[nb::cast(function.name)] = function.arity;
  module.attr("MATH_FUNCTIONS") = arities;

  bind_expr(module);
  nb::class_<GraphBuilder> type(module, "Graph");
  type.def(nb::init<std::string>())
      .def("set_location",
           [](Self g, std::string file, int line) { g.set_location({std::move(file), line}); })
      .def_prop_ro("slot_count", [](Self g) { return g.graph().slot_count; })
      .def(
          "size",
          [](Self g, std::string name, std::int64_t hint, std::int64_t min) {
            return own(g, g.size(std::move(name), hint, min));
          },
          "name"_a, "hint"_a, "min"_a = 0)
      .def("scalar", [](Self g, std::string name,
                        Name dtype) { return own(g, g.scalar(std::move(name), to_dtype(dtype))); })
      .def("__str__", [](Self g) { return to_string(g.graph()); });
  bind_values(type);
  bind_stages(type);
}

}  // namespace opsmith::python
