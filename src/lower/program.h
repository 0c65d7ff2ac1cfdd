// The loop IR. A program is buffers, a plan of their memory, and a list of launches.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "ir/expr.h"
#include "ir/match.h"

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

/// Runs `body` if any lane of the condition is true.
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

/// Runs `body` once, or over and over, until a Leave with its label.
struct Scope {
  int label;
  bool repeats;
  Block body;
};

struct Leave {
  int label;
};

/// Runs a launch to its end. Only the host does this.
struct Run {
  int launch;
};

/// What a GPU's threads do together. It binds its results as a Let would.
struct Cooperate {
  enum class Kind : std::uint8_t {
    Barrier,   ///< Every thread of the block arrives, and then sees what the others wrote.
    Shuffle,   ///< (value, lane) gives the value of that lane of the subgroup.
    Exchange,  ///< (offset, value) atomically replaces an I64 in `buffer`, and gives the old one.
    /// A subgroup adds a 16 by 16 times a 16 by 8 matrix of halves to a 16 by 8 one of floats.
    /// Takes four words, two words and four totals, as PTX's mma.m16n8k16 lays them out.
    MultiplyF16,
    MultiplyBF16,
    /// A subgroup reads four 8 by 8 matrices of halves from a shared `buffer`, as PTX's ldmatrix
    /// does. Each lane gives the offset of one row, and gets a word of each matrix.
    LoadMatrices,
    LoadTransposed,
  };

  Kind kind;
  Exprs results{};
  Exprs operands{};
  int buffer = -1;
};

struct Stmt : std::variant<Loop, If, Let, Store, Prefetch, Assert, Scope, Leave, Run, Cooperate> {
  using variant::variant;
};

/// Returns the body of the statement that it appends.
template <typename Statement>
Block& append_and_enter(Block& block, Statement statement) {
  return std::get<Statement>(block.emplace_back(std::move(statement))).body;
}

/// Untyped memory. Stages whose lives do not overlap may share one; distinct buffers never alias,
/// unless both are only read.
struct Buffer {
  enum class Kind : std::uint8_t {
    Argument,
    Arena,     ///< Lives for one call, at `offset` in the program's arena.
    Scratch,   ///< Private to a thread, at `offset` in its launch's scratch.
    Register,  ///< One value of `type`, whatever the offset.
    Shared,    ///< Private to a block of a GPU's threads, with a constant size.
  };

  Kind kind;
  std::string name;
  bool is_written = true;
  int slot = -1;
  Expr offset{};
  Expr bytes{};
  Type type = DType::Index;
};

/// Independent tasks, which all end before the next launch starts. On a GPU a task is a block
/// of threads.
struct Launch {
  Expr task{};  ///< The variable that numbers them.
  Expr tasks{};
  Expr is_threaded{};  ///< Whether there is enough work to share.
  Expr scratch_bytes{};
  Block body{};
  std::string origin{};  ///< The user's lines.
  Exprs captured{};      ///< The host's variables that it may use.
  Expr thread{};         ///< On a GPU, the variable that numbers the threads of a block.
  int threads = 1;
  int scratch = -1;  ///< On a GPU, the buffer in the arena that holds every thread's scratch.
};

struct Program {
  std::string name;
  std::vector<Buffer> buffers{};
  Expr arena_bytes{};
  std::vector<Launch> launches{};
  Block host{};  ///< What the calling thread does.
  bool is_brief = false;

  int add(Buffer buffer) {
    buffers.push_back(std::move(buffer));
    return static_cast<int>(buffers.size()) - 1;
  }
};

/// Replaces each expression that a statement evaluates.
void rewrite_expressions(Block& block, const std::function<Expr(Expr)>& rewrite);

/// Visits each statement, and then those inside it.
void for_each_statement(const Block& block, const std::function<void(const Stmt&)>& visit);

std::string to_string(const Program& program);

}  // namespace opsmith
