#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <map>

#include "codegen/backend.h"
#include "codegen/emit_expression.h"
#include "ir/build.h"
#include "ir/error.h"
#include "ir/print.h"

namespace opsmith {
namespace {

/// Threads may have small stacks, so more than this comes from the allocator.
constexpr std::int64_t kMostStackBytes = 32 << 10;
/// A loop of the host that may run more statements than this looks out for a stop.
constexpr double kMostUnwatchedSteps = 1 << 26;

double most_steps(const Block& block);

double most_steps(const Loop& loop) {
  const std::int64_t trips = std::max<std::int64_t>((loop.end - loop.begin)->range.max, 1);
  return static_cast<double>(trips) * most_steps(loop.body);
}

/// A bound on the statements that run. A repeating scope looks out for a stop by itself.
double most_steps(const Block& block) {
  double steps = 1;
  for (const Stmt& stmt : block) {
    match(
        stmt, [&](const Loop& s) { steps += most_steps(s); },
        [&](const If& s) { steps += most_steps(s.body); },
        [&](const Scope& s) { steps += most_steps(s.body); },
        [&](const Run&) { steps = std::numeric_limits<double>::infinity(); },
        [&](const auto&) { ++steps; });
  }
  return steps;
}

bool has_loop(const Block& block) {
  return std::ranges::any_of(block, [](const Stmt& s) { return std::holds_alternative<Loop>(s); });
}

/// The statements of one function, and its ways in and out.
class FunctionEmitter : ExpressionEmitter {
 public:
  FunctionEmitter(const Program& program, const Machine& machine, llvm::Function* function)
      : ExpressionEmitter(program, machine, function) {
    function->addFnAttr(llvm::Attribute::NoUnwind);
    // Otherwise LLVM splits 512-bit vectors on processors where it prefers narrower ones.
    function->addFnAttr("min-legal-vector-width", std::to_string(machine.vector_bytes * 8));
    function->addFnAttr("prefer-vector-width", std::to_string(machine.vector_bytes * 8));
    status_ = emit_local(b_, b_.getInt32Ty());
    b_.CreateStore(b_.getInt32(OPSMITH_OK), status_);
    exit_ = BasicBlock::Create(b_.getContext(), "exit");
  }

  void emit_entry(const std::vector<llvm::Function*>& launches) {
    launches_ = launches;
    for (const int field : {kRuntime, kArguments, kFault})
      closure_[field] = function_->getArg(field);
    std::size_t captured = 0;
    for (const Launch& launch : program_.launches)
      captured = std::max(captured, launch.captured.size());
    own_closure_ = emit_local(b_, llvm::ArrayType::get(b_.getPtrTy(), kClosureWords + captured));
    leave_setup();
    closure_[kArena] = allocate(program_.arena_bytes);
    for (int field = 0; field < kClosureWords; ++field)
      b_.CreateStore(closure_[field], word(own_closure_, field * kWord));
    emit(program_.host);
    finish();
  }

  void emit_launch(const Launch& launch) {
    for (int field = 0; field < kClosureWords; ++field) {
      closure_[field] = b_.CreateLoad(b_.getPtrTy(), word(function_->getArg(0), field * kWord));
    }
    std::size_t field = kClosureWords;
    for (Expr variable : launch.captured) {
      define(variable, b_.CreateLoad(llvm_type(b_, variable.type()),
                                     word(function_->getArg(0), field++ * kWord)));
    }
    leave_setup();
    scratch_ = allocate(launch.scratch_bytes);
    loop(launch.task, function_->getArg(1), function_->getArg(2), launch.body, !launch.tasks.is(1));
    finish();
  }

 private:
  Value* call_runtime(std::size_t field, llvm::Type* result, const std::vector<Value*>& args) {
    std::vector<llvm::Type*> types;
    types.reserve(args.size());
    for (Value* arg : args) types.push_back(arg->getType());
    Value* callee = b_.CreateLoad(b_.getPtrTy(), word(closure_[kRuntime], field));
    return b_.CreateCall(llvm::FunctionType::get(result, types, false), callee, args);
  }

  /// Memory for the rest of the function. Must come before any other way out of it.
  Value* allocate(Expr bytes) {
    if (bytes->range.within(0, kMostStackBytes)) {
      llvm::AllocaInst* local =
          emit_local(b_, llvm::ArrayType::get(b_.getInt8Ty(), bytes->range.max));
      local->setAlignment(llvm::Align(bytes.is(0) ? 1 : kLineBytes));
      return local;
    }
    allocated_ = call_runtime(offsetof(opsmith_runtime, allocate), b_.getPtrTy(), {value(bytes)});
    exit_if(b_.CreateIsNull(allocated_),
            [&] { b_.CreateStore(b_.getInt32(OPSMITH_NO_MEMORY), status_); });
    return allocated_;
  }

  void finish() {
    b_.CreateBr(exit_);
    exit_->insertInto(function_);
    b_.SetInsertPoint(exit_);
    memory_.finish();
    if (allocated_ != nullptr) {
      when(b_.CreateIsNotNull(allocated_),
           [&] { call_runtime(offsetof(opsmith_runtime, release), b_.getVoidTy(), {allocated_}); });
    }
    b_.CreateRet(b_.CreateLoad(b_.getInt32Ty(), status_));
  }

  void exit_if(Value* condition, const std::function<void()>& emit) {
    when(condition, emit, unlikely(), exit_);
  }

  /// Ends the function if another task has failed, or if the host has asked for a stop.
  void exit_if_stopped() {
    llvm::LoadInst* site = b_.CreateLoad(b_.getInt64Ty(), closure_[kFault], /*isVolatile=*/true);
    // An atomic load would keep every other one from being hoisted.
    site->setMetadata(llvm::LLVMContext::MD_tbaa, alias_class("fault"));
    exit_if(b_.CreateIsNotNull(site),
            [&] { b_.CreateStore(b_.getInt32(OPSMITH_BAD_INDEX), status_); });
  }

  void loop(Expr variable, Value* begin, Value* end, const Block& body, bool may_stop) {
    repeat(begin, end, [&](Value* counter) {
      define(variable, counter);
      depths_[variable] = ++depth_;
      emit(body);
      --depth_;
      if (may_stop) exit_if_stopped();
    });
  }

  void emit(const Block& block) {
    for (const Stmt& stmt : block) {
      match(
          stmt,
          [&](const Loop& s) {
            Value* begin = value(s.begin);
            // In a launch, only the loops over a task's tiles can afford to look out.
            const bool can_watch = own_closure_ != nullptr || (depth_ == 1 && has_loop(s.body));
            loop(s.variable, begin, value(s.end), s.body,
                 can_watch && most_steps(s) > kMostUnwatchedSteps);
          },
          [&](const If& s) { when(emit_any(b_, value(s.condition)), [&] { emit(s.body); }); },
          [&](const Let& s) {
            depths_[s.variable] = depth_;
            define(s.variable, s.value.op() == Op::Load ? load(s.value) : value(s.value));
          },
          [&](const Store& s) { store(s); }, [&](const Prefetch& s) { prefetch(s); },
          [&](const Assert& s) { check(s); }, [&](const Scope& s) { scope(s); },
          [&](const Leave& s) {
            b_.CreateBr(scope_ends_.at(s.label));
            b_.SetInsertPoint(new_block("unreached"));
          },
          [&](const Run& s) { run(s.launch); },
          [](const Cooperate&) { internal_error("a CPU has no blocks of threads"); });
    }
  }

  void scope(const Scope& s) {
    BasicBlock* head = new_block("scope");
    BasicBlock* end = scope_ends_[s.label] = new_block("left");
    b_.CreateBr(head);
    b_.SetInsertPoint(head);
    scoped([&] { emit(s.body); });
    if (s.repeats) exit_if_stopped();
    b_.CreateBr(s.repeats ? head : end);
    b_.SetInsertPoint(end);
  }

  void run(int number) {
    const Launch& launch = program_.launches[number];
    std::size_t field = kClosureWords;
    for (Expr variable : launch.captured)
      b_.CreateStore(value(variable), word(own_closure_, field++ * kWord));
    Value* tasks = value(launch.tasks);
    const auto note = [&](Value* status) { b_.CreateStore(status, status_); };
    when(value(launch.is_threaded), [&] {
      note(call_runtime(offsetof(opsmith_runtime, parallel_for), b_.getInt32Ty(),
                        {launches_[number], own_closure_, tasks}));
    });
    when(b_.CreateNot(value(launch.is_threaded)),
         [&] { note(b_.CreateCall(launches_[number], {own_closure_, b_.getInt64(0), tasks})); });
    exit_if(b_.CreateIsNotNull(b_.CreateLoad(b_.getInt32Ty(), status_)), [] {});
  }

  void prefetch(const Prefetch& request) {
    const int locality = request.is_urgent ? 3 : 2;
    Value* start = address(request.buffer, request.offset);
    for (int offset = 0; offset < request.bytes; offset += kLineBytes) {
      b_.CreateIntrinsic(
          b_.getVoidTy(), llvm::Intrinsic::prefetch,
          {word(start, offset), b_.getInt32(0), b_.getInt32(locality), b_.getInt32(1)});
    }
  }

  void check(const Assert& assertion) {
    Value* fails = value(assertion.fails);
    exit_if(emit_any(b_, fails), [&] {
      b_.CreateStore(b_.getInt32(OPSMITH_BAD_INDEX), status_);
      Value* index = value(assertion.index);
      if (assertion.index.lanes() > 1) {
        Value* bits = b_.CreateBitCast(fails, b_.getIntNTy(assertion.index.lanes()));
        index = b_.CreateExtractElement(
            index, b_.CreateBinaryIntrinsic(llvm::Intrinsic::cttz, bits, b_.getTrue()));
      }
      const auto relaxed = llvm::AtomicOrdering::Monotonic;
      Value* claim =
          b_.CreateAtomicCmpXchg(closure_[kFault], b_.getInt64(0), b_.getInt64(assertion.site + 1),
                                 llvm::Align(kWord), relaxed, relaxed);
      when(b_.CreateExtractValue(claim, 1), [&] {
        b_.CreateStore(b_.CreateSExt(index, b_.getInt64Ty()),
                       word(closure_[kFault], offsetof(opsmith_fault, index)));
        b_.CreateStore(value(assertion.extent),
                       word(closure_[kFault], offsetof(opsmith_fault, extent)));
      });
    });
  }

  BasicBlock* exit_;
  Value* status_;
  std::vector<llvm::Function*> launches_;
  Value* own_closure_ = nullptr;
  std::map<int, BasicBlock*> scope_ends_;
  Value* allocated_ = nullptr;
};

}  // namespace

std::string entry_name(const Program& program) {
  constexpr std::size_t kLongestName = 100;
  return "opsmith_" + as_identifier(program.name).substr(0, kLongestName);
}

void emit_program(const Program& program, const Machine& machine, llvm::Module& module) {
  Builder types(module.getContext());
  const auto declare = [&](const std::string& name, llvm::Type* rest,
                           llvm::Function::LinkageTypes linkage) {
    auto* type = llvm::FunctionType::get(types.getInt32Ty(), {types.getPtrTy(), rest, rest}, false);
    return llvm::Function::Create(type, linkage, name, module);
  };
  std::vector<llvm::Function*> launches;
  for (const Launch& launch : program.launches) {
    const std::string name = fmt::format("{}_launch{}", entry_name(program), launches.size() + 1);
    launches.push_back(declare(name, types.getInt64Ty(), llvm::Function::InternalLinkage));
    FunctionEmitter(program, machine, launches.back()).emit_launch(launch);
  }
  llvm::Function* entry =
      declare(entry_name(program), types.getPtrTy(), llvm::Function::ExternalLinkage);
  FunctionEmitter(program, machine, entry).emit_entry(launches);
  // Code that only starts launches runs once, so LLVM's quick path is good enough for it.
  if (std::ranges::all_of(program.host,
                          [](const Stmt& stmt) { return std::holds_alternative<Run>(stmt); })) {
    entry->addFnAttr(llvm::Attribute::NoInline);
    entry->addFnAttr(llvm::Attribute::OptimizeNone);
  }
}

}  // namespace opsmith
