// Translation of the loop IR to LLVM's. Only codegen/ includes this.
#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <span>
#include <unordered_map>

#include "lower/program.h"
#include "schedule/machine.h"

namespace opsmith {

using Builder = llvm::IRBuilder<>;

/// 16-bit floats are held as their bits, and Bool as one bit.
llvm::Type* llvm_type(Builder& builder, Type type);
llvm::Value* emit_constant(Builder& builder, Expr constant);

/// Any arithmetic node but a Call, or a Ramp, Broadcast or Shuffle.
llvm::Value* emit_operation(Builder& builder, Expr e, std::span<llvm::Value* const> operands);

/// Whether any lane of a Bool is true.
llvm::Value* emit_any(Builder& builder, llvm::Value* condition);

/// Stack memory that lasts for the whole function.
llvm::AllocaInst* emit_local(Builder& builder, llvm::Type* type);

/// The memory that a load or a store touches.
struct MemoryAccess {
  Type type;
  llvm::Value* base;
  llvm::Value* offset;     ///< Of the first lane if there is a step; else one for all or for each.
  llvm::Value* step;       ///< Between lanes, or null.
  llvm::Value* predicate;  ///< One for all lanes or for each.
  llvm::MDNode* alias_class;
};

/// Picks the cheapest instructions that touch nothing where the predicate is false.
class MemoryEmitter {
 public:
  MemoryEmitter(Builder& builder, const Machine& machine) : builder_(builder), machine_(machine) {}

  llvm::Value* load(const MemoryAccess& access);
  void store(const MemoryAccess& access, llvm::Value* value, bool streams);

  /// Orders streamed stores before whatever tells another thread that they are done.
  void finish();

 private:
  llvm::Value* load_bits(const MemoryAccess& access, llvm::Type* element);
  llvm::Value* load_run(const MemoryAccess& access, llvm::Type* element, int stride, int count);
  llvm::Value* lane_address(const MemoryAccess& access, int lane);
  llvm::Value* or_spare(llvm::Value* predicate, llvm::Value* address);
  void stream(const MemoryAccess& access, llvm::Value* address, llvm::Value* value);
  [[nodiscard]] bool can_mask(const MemoryAccess& access) const;
  [[nodiscard]] bool prefers_mask(int stride, int count) const;

  Builder& builder_;
  const Machine& machine_;
  llvm::Value* spare_ = nullptr;
  bool has_streamed_ = false;
};

/// Defines the program's entry point, and a function for each of its launches.
void emit_program(const Program& program, const Machine& machine, llvm::Module& module);

}  // namespace opsmith
