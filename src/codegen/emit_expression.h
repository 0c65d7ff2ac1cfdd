#pragma once

#include <array>
#include <functional>
#include <string>
#include <unordered_map>

#include "codegen/emit_llvm.h"
#include "opsmith/abi.h"

namespace opsmith {

/// The values of one function. An expression is evaluated where a statement first needs it, and
/// reused for the rest of that block.
class ExpressionEmitter {
 protected:
  using Value = llvm::Value;
  using BasicBlock = llvm::BasicBlock;

  static constexpr std::size_t kWord = 8;

  /// The words of the closure that the entry point hands to each launch. The launch's captured
  /// variables follow them.
  enum ClosureField : std::uint8_t { kRuntime, kArguments, kFault, kArena, kClosureWords };

  /// Starts in a block for what is done once, which `leave_setup` ends.
  ExpressionEmitter(const Program& program, const Machine& machine, llvm::Function* function);
  void leave_setup();

  Value* value(Expr root);
  void define(Expr e, Value* result);
  /// Runs `emit`, then forgets the values it made, which later code may not have passed through.
  void scoped(const std::function<void()>& emit);

  Value* load(Expr e);
  void store(const Store& s);
  Value* address(int buffer, Expr offset);
  Value* word(Value* base, std::size_t offset);
  /// A type for each buffer is how LLVM learns that they do not alias.
  llvm::MDNode* alias_class(const std::string& name);

  BasicBlock* new_block(const char* name);
  void when(Value* condition, const std::function<void()>& emit, llvm::MDNode* weights = nullptr,
            BasicBlock* afterwards = nullptr);
  llvm::MDNode* unlikely();
  void repeat(Value* begin, Value* end, const std::function<void(Value*)>& emit);

  const Program& program_;
  llvm::Function* function_;
  Builder b_;
  MemoryEmitter memory_;
  std::array<Value*, kClosureWords> closure_{};
  Value* scratch_ = nullptr;
  int depth_ = 0;                         ///< The loops that are open.
  std::unordered_map<Expr, int> depths_;  ///< See `depth_of`.

 private:
  Value* in_setup(const std::function<Value*()>& emit);
  Value* base(int number);
  [[nodiscard]] int depth_of(Expr e);
  Value* argument(int slot, llvm::Type* type, const std::string& name);
  Value* parameter(Expr variable);
  MemoryAccess access(int buffer, Type type, Expr offset, Expr predicate);
  [[nodiscard]] bool is_register(std::int64_t buffer) const;
  Value* call_scalar(Expr call, Value* x, Value* y);
  Value* call_lanes(Expr call, Value* needed, Value* otherwise);
  [[nodiscard]] Expr rare_call(Expr e) const;
  Value* evaluate(Expr e);

  BasicBlock* setup_;
  std::unordered_map<int, Value*> bases_;
  std::unordered_map<Expr, Value*> parameters_;
  std::unordered_map<Expr, Value*> values_;
  Exprs defined_;
};

}  // namespace opsmith
