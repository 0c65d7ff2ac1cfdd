#pragma once

#include "lower/loop_nest.h"

namespace opsmith {

/// The lanes that a loop body runs on.
struct Lanes {
  int count = 1;
  Expr variable{};  ///< Stands for the lane's number in scalar expressions.
  Expr active{};    ///< How many of the first lanes count, at least one; all of them if null.
  Expr mask{};      ///< If not null, the only ones that count, at least one.
};

/// True in the first `count` lanes.
Expr first_lanes(Expr count, int lanes);

/// Turns scalar expressions into vector ones, and their checks and writable loads into statements.
class Vectoriser {
 public:
  Vectoriser(Program& program, const Lanes& lanes, Block& block);

  Expr value(Expr e) { return rewrite_(e); }

  /// Performs effects whose registers are open.
  void emit(const Effects& effects);

 private:
  Expr enter(Expr e);
  Expr leave(Expr e, Exprs args);
  Expr index_arithmetic(Expr e, Exprs args) const;
  Expr check(Expr e, const Exprs& args);
  Expr wrap_rarely(Expr given, const Assert& assertion);
  Expr address(Expr offset);
  Expr read(Expr load);
  Expr bind(Expr value, std::string_view name);
  Expr masked(Expr predicate) const;
  void transpose_loads(const Exprs& roots);
  Store reduce(const Effect& effect, Expr offset);

  Program& program_;
  Lanes lanes_;
  Block& block_;
  ExprMap transposed_;
  Rewriter rewrite_;
};

/// The value in a Register buffer.
Expr load_register(const Program& program, int buffer, ExprPool& pool);
Store store_register(int buffer, Expr value);

}  // namespace opsmith
