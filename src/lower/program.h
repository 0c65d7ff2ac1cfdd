// The loop IR. A program is buffers, a plan of their memory, and a list of launches.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "ir/expr.h"

namespace opsmith {

struct Stmt;
using Block = std::vector<Stmt>;

/// Runs `body` for each value from `begin` up to `end`, which may be none.
struct Loop {
  Expr variable;
  Expr begin;
  Expr end;
  Block body;
};

struct If {
  Expr condition;
  Block body;
};

/// Binds a variable for the rest of the block. A Load from memory that the kernel writes appears
/// only as the whole value of a Let, which fixes when it happens; every other expression is pure.
struct Let {
  Expr variable;
  Expr value;
};

/// Writes the lanes for which `predicate` holds.
struct Store {
  int buffer;
  Expr offset;  ///< In bytes.
  Expr value;
  Expr predicate;
  bool streams = false;
};

/// Asks for `bytes` of memory to be brought near. Harmless at any address.
struct Prefetch {
  int buffer;
  Expr offset;
  int bytes;
  bool is_urgent = false;  ///< Into the first cache, and not only the second.
};

/// Ends the kernel with OPSMITH_BAD_INDEX if any lane of `fails` is true.
struct Assert {
  Expr fails;
  Expr index;
  Expr extent;
  int site;
};

struct Stmt : std::variant<Loop, If, Let, Store, Prefetch, Assert> {
  using variant::variant;
};

/// Untyped memory. Stages whose lives do not overlap may share one; distinct buffers never alias,
/// unless both are only read.
struct Buffer {
  enum class Kind : std::uint8_t {
    Argument,
    Arena,     ///< Lives for one call, at `offset` in the program's arena.
    Scratch,   ///< Private to a thread, at `offset` in its launch's scratch.
    Register,  ///< One value of `type`, whatever the offset.
  };

  Kind kind;
  std::string name;
  bool is_written = true;
  int slot = -1;
  Expr offset{};
  Expr bytes{};
  Type type = DType::Index;
};

/// Independent tasks, which all end before the next launch starts.
struct Launch {
  Expr task{};  ///< The variable that numbers them.
  Expr tasks{};
  Expr is_threaded{};  ///< Whether there is enough work to share.
  Expr scratch_bytes{};
  Block body{};
  std::string origin{};  ///< The user's lines.
};

struct Program {
  std::string name;
  std::vector<Buffer> buffers{};
  Expr arena_bytes{};
  std::vector<Launch> launches{};
  bool is_brief = false;

  int add(Buffer buffer) {
    buffers.push_back(std::move(buffer));
    return static_cast<int>(buffers.size()) - 1;
  }
};

/// Replaces each expression that a statement evaluates.
void rewrite_expressions(Block& block, const std::function<Expr(Expr)>& rewrite);

std::string to_string(const Program& program);

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

/// Calls the case that takes this kind of statement.
template <typename Statement, typename... Cases>
void match(Statement& stmt, Cases... cases) {
  using Variant =
      std::conditional_t<std::is_const_v<Statement>, const Stmt::variant, Stmt::variant>;
  std::visit(Overloaded<Cases...>{cases...}, static_cast<Variant&>(stmt));
}

}  // namespace opsmith
