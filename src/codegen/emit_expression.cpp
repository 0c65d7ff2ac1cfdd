#include "codegen/emit_expression.h"

#include <llvm/IR/MDBuilder.h>

#include <algorithm>
#include <cstddef>
#include <map>

#include "ir/error.h"
#include "ir/polynomial.h"
#include "ir/print.h"
#include "ir/walk.h"

namespace opsmith {

using llvm::BasicBlock;
using llvm::Value;

ExpressionEmitter::ExpressionEmitter(const Program& program, const Machine& machine,
                                     llvm::Function* function)
    : program_(program),
      function_(function),
      b_(function->getContext()),
      memory_(b_, machine),
      setup_(new_block("setup")) {
  b_.SetInsertPoint(setup_);
}

BasicBlock* ExpressionEmitter::new_block(const char* name) {
  return BasicBlock::Create(b_.getContext(), name, function_);
}

Value* ExpressionEmitter::word(Value* base, std::size_t offset) {
  return b_.CreatePtrAdd(base, b_.getInt64(offset));
}

void ExpressionEmitter::leave_setup() {
  BasicBlock* start = new_block("start");
  b_.CreateBr(start);
  b_.SetInsertPoint(start);
}

/// Emits something once for the whole function.
Value* ExpressionEmitter::in_setup(const std::function<Value*()>& emit) {
  const Builder::InsertPointGuard guard(b_);
  b_.SetInsertPoint(setup_->getTerminator());
  return emit();
}

void ExpressionEmitter::scoped(const std::function<void()>& emit) {
  const std::size_t outer = defined_.size();
  emit();
  for (; defined_.size() > outer; defined_.pop_back()) values_.erase(defined_.back());
}

void ExpressionEmitter::define(Expr e, Value* result) {
  values_[e] = result;
  defined_.push_back(e);
}

void ExpressionEmitter::when(Value* condition, const std::function<void()>& emit,
                             llvm::MDNode* weights, BasicBlock* afterwards) {
  if (condition == b_.getFalse()) return;
  BasicBlock* then = new_block("then");
  BasicBlock* rest = new_block("rest");
  b_.CreateCondBr(condition, then, rest, weights);
  b_.SetInsertPoint(then);
  scoped(emit);
  b_.CreateBr(afterwards != nullptr ? afterwards : rest);
  b_.SetInsertPoint(rest);
}

llvm::MDNode* ExpressionEmitter::unlikely() {
  return llvm::MDBuilder(b_.getContext()).createUnlikelyBranchWeights();
}

/// The test comes first, so that LLVM may hoist loads to just after it.
void ExpressionEmitter::repeat(Value* begin, Value* end, const std::function<void(Value*)>& emit) {
  when(b_.CreateICmpSLT(begin, end), [&] {
    BasicBlock* before = b_.GetInsertBlock();
    BasicBlock* head = new_block("loop");
    b_.CreateBr(head);
    b_.SetInsertPoint(head);
    llvm::PHINode* counter = b_.CreatePHI(b_.getInt64Ty(), 2);
    emit(counter);
    Value* next = b_.CreateNSWAdd(counter, b_.getInt64(1));
    counter->addIncoming(begin, before);
    counter->addIncoming(next, b_.GetInsertBlock());
    BasicBlock* after = new_block("after");
    b_.CreateCondBr(b_.CreateICmpNE(next, end), head, after);
    b_.SetInsertPoint(after);
  });
}

/// The stack slot of a register, or the address of any other buffer.
Value* ExpressionEmitter::base(int number) {
  const Buffer& buffer = program_.buffers[number];
  if (buffer.kind == Buffer::Kind::Arena || buffer.kind == Buffer::Kind::Scratch) {
    return b_.CreatePtrAdd(buffer.kind == Buffer::Kind::Arena ? closure_[kArena] : scratch_,
                           value(buffer.offset));
  }
  Value*& known = bases_[number];
  if (known == nullptr && buffer.kind == Buffer::Kind::Register)
    known = emit_local(b_, llvm_type(b_, buffer.type));
  if (known == nullptr)
    known = in_setup([&] { return argument(buffer.slot, b_.getPtrTy(), buffer.name); });
  return known;
}

/// The innermost loop whose trips give `e` different values, counting from one.
int ExpressionEmitter::depth_of(Expr e) {
  const auto is_new = [&](Expr x) { return !depths_.contains(x); };
  for (Expr x : post_order({&e, 1}, is_new)) {
    int depth = 0;
    for (Expr arg : x->args) depth = std::max(depth, depths_.at(arg));
    depths_[x] = depth;
  }
  return depths_.at(e);
}

/// Adds the terms of the offset from the outermost loop's to the innermost's, and the constant
/// last. Each step can then be hoisted by itself, and the last two fit an addressing mode.
Value* ExpressionEmitter::address(int buffer, Expr offset) {
  Value* result = base(buffer);
  if (offset.dtype() != DType::Index) return b_.CreatePtrAdd(result, value(offset));
  const Polynomial terms(offset);
  std::map<int, Polynomial> by_depth;
  for (const auto& [monomial, coefficient] : terms.terms()) {
    int depth = monomial.empty() ? depth_ + 1 : 0;
    for (Expr factor : monomial) depth = std::max(depth, depth_of(factor));
    by_depth[depth] += Polynomial(monomial, coefficient);
  }
  for (const auto& [depth, part] : by_depth)
    result = b_.CreatePtrAdd(result, value(part.to_expr(offset.pool())));
  return result;
}

Value* ExpressionEmitter::argument(int slot, llvm::Type* type, const std::string& name) {
  return b_.CreateLoad(type, word(closure_[kArguments], slot * sizeof(opsmith_slot)),
                       as_identifier(name));
}

Value* ExpressionEmitter::parameter(Expr variable) {
  const Variable& info = variable.pool().info(variable);
  ensure(info.slot >= 0 && !is_half(variable.dtype()), "a variable is not bound");
  Value*& known = parameters_[variable];
  if (known != nullptr) return known;
  return known = in_setup([&] {
           llvm::Type* type = llvm_type(b_, variable.type());
           return is_float(variable.dtype())
                      ? b_.CreateFPTrunc(argument(info.slot, b_.getDoubleTy(), info.name), type)
                      : b_.CreateTrunc(argument(info.slot, b_.getInt64Ty(), info.name), type);
         });
}

llvm::MDNode* ExpressionEmitter::alias_class(const std::string& name) {
  llvm::MDBuilder metadata(b_.getContext());
  llvm::MDNode* type = metadata.createTBAAScalarTypeNode(name, metadata.createTBAARoot("buffers"));
  return metadata.createTBAAStructTagNode(type, type, 0);
}

MemoryAccess ExpressionEmitter::access(int buffer, Type type, Expr offset, Expr predicate) {
  const bool is_ramp = offset.op() == Op::Ramp;
  const Expr first = is_ramp || offset.op() == Op::Broadcast ? offset.arg(0) : offset;
  const bool is_scalar = first.lanes() == 1;
  return {type,
          is_scalar ? address(buffer, first) : base(buffer),
          is_scalar ? b_.getInt64(0) : value(first),
          is_ramp ? b_.CreateSExt(value(offset.arg(1)), b_.getInt64Ty()) : nullptr,
          value(predicate.op() == Op::Broadcast ? predicate.arg(0) : predicate),
          alias_class(std::to_string(buffer))};
}

bool ExpressionEmitter::is_register(std::int64_t buffer) const {
  return program_.buffers[buffer].kind == Buffer::Kind::Register;
}

Value* ExpressionEmitter::load(Expr e) {
  const auto buffer = static_cast<int>(e->payload);
  if (is_register(buffer)) return b_.CreateLoad(llvm_type(b_, e.type()), base(buffer));
  return memory_.load(access(buffer, e.type(), e.arg(1), e.arg(0)));
}

void ExpressionEmitter::store(const Store& s) {
  Value* stored = value(s.value);
  if (is_register(s.buffer)) {
    b_.CreateStore(stored, base(s.buffer));
  } else {
    memory_.store(access(s.buffer, s.value.type(), s.offset, s.predicate), stored, s.streams);
  }
}

Value* ExpressionEmitter::call_scalar(Expr call, Value* x, Value* y) {
  Value* table =
      b_.CreateLoad(b_.getPtrTy(), word(closure_[kRuntime], offsetof(opsmith_runtime, math)));
  Value* callee = b_.CreateLoad(b_.getPtrTy(), word(table, call->payload * kWord));
  llvm::Type* real = b_.getDoubleTy();
  llvm::CallInst* result = b_.CreateCall(llvm::FunctionType::get(real, {real, real}, false), callee,
                                         {b_.CreateFPExt(x, real), b_.CreateFPExt(y, real)});
  result->setDoesNotAccessMemory();
  return b_.CreateFPTrunc(result, x->getType());
}

/// `otherwise`, with a library call in each lane where `needed` holds.
Value* ExpressionEmitter::call_lanes(Expr call, Value* needed, Value* otherwise) {
  const auto spill = [&](Value* contents) {
    Value* local = emit_local(b_, contents->getType());
    b_.CreateStore(contents, local);
    return local;
  };
  Value* result = spill(otherwise);
  llvm::Type* element = otherwise->getType()->getScalarType();
  const auto call_each = [&] {
    Value* x = value(call.arg(0));
    Value* y = value(call->args.back());
    if (call.lanes() == 1)
      return static_cast<void>(b_.CreateStore(call_scalar(call, x, y), result));
    const std::array locals{spill(x), spill(y), spill(otherwise)};
    Value* wanted = spill(b_.CreateZExt(needed, llvm_type(b_, {DType::U8, call.lanes()})));
    repeat(b_.getInt64(0), b_.getInt64(call.lanes()), [&](Value* lane) {
      const auto at = [&](int which) { return b_.CreateGEP(element, locals.at(which), lane); };
      when(b_.CreateIsNotNull(b_.CreateLoad(b_.getInt8Ty(), b_.CreatePtrAdd(wanted, lane))), [&] {
        Value* first = b_.CreateLoad(element, at(0));
        Value* answer = call_scalar(call, first, b_.CreateLoad(element, at(1)));
        b_.CreateStore(answer, at(2));
      });
    });
    b_.CreateStore(b_.CreateLoad(otherwise->getType(), locals[2]), result);
  };
  when(emit_any(b_, needed), call_each, llvm::isa<llvm::Constant>(needed) ? nullptr : unlikely());
  return b_.CreateLoad(otherwise->getType(), result);
}

/// The Call that a select makes only when it has to, if it is of that kind.
Expr ExpressionEmitter::rare_call(Expr e) const {
  if (e.op() != Op::Select) return {};
  for (Expr arm : {e.arg(1), e.arg(2)}) {
    if (arm.op() == Op::Call && !values_.contains(arm)) return arm;
  }
  return {};
}

/// Calls are evaluated on demand by the nodes that use them, and address ramps not at all.
Value* ExpressionEmitter::value(Expr root) {
  if (const auto found = values_.find(root); found != values_.end()) return found->second;
  for (Expr e : post_order({&root, 1}, [&](Expr x) { return !values_.contains(x); })) {
    const bool waits = e.op() == Op::Call || (e.op() == Op::Ramp && e.dtype() == DType::Index);
    if ((e == root || !waits) && !values_.contains(e)) define(e, evaluate(e));
  }
  return values_.at(root);
}

Value* ExpressionEmitter::evaluate(Expr e) {
  if (e.op() == Op::Const) return emit_constant(b_, e);
  if (e.op() == Op::Var) return parameter(e);
  if (e.op() == Op::Load) return load(e);
  if (e.op() == Op::Call) {
    return call_lanes(e, llvm::Constant::getAllOnesValue(llvm_type(b_, {DType::Bool, e.lanes()})),
                      llvm::Constant::getNullValue(llvm_type(b_, e.type())));
  }
  if (const Expr call = rare_call(e)) {
    const bool is_first = call == e.arg(1);
    Value* needed = is_first ? value(e.arg(0)) : b_.CreateNot(value(e.arg(0)));
    return call_lanes(call, needed, value(e.arg(is_first ? 2 : 1)));
  }
  std::vector<Value*> operands;
  for (Expr arg : e->args) operands.push_back(value(arg));
  return emit_operation(b_, e, operands);
}

}  // namespace opsmith
