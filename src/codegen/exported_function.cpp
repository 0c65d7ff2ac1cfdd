#include "codegen/exported_function.h"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Linker/Linker.h>

#include "codegen/backend.h"
#include "codegen/emit_llvm.h"
#include "graph/builder.h"

namespace opsmith {
namespace {

using llvm::Value;

void link_runtime(llvm::Module& module, std::string_view bitcode) {
  auto runtime = llvm::cantFail(
      llvm::parseBitcodeFile({{bitcode.data(), bitcode.size()}, "runtime"}, module.getContext()));
  ensure(!llvm::Linker::linkModules(module, std::move(runtime)), "the runtime does not link");
}

llvm::Type* c_type(Builder& b, const CParameter& parameter) {
  if (parameter.is_array()) return b.getPtrTy();
  return llvm_type(b, parameter.dtype == DType::Bool ? DType::U8 : parameter.dtype);
}

/// As an opsmith_slot holds it.
Value* widened(Builder& b, const CParameter& parameter, Value* value) {
  if (parameter.is_array()) return value;
  if (is_float(parameter.dtype)) return b.CreateFPExt(value, b.getDoubleTy());
  return b.CreateIntCast(value, b.getInt64Ty(), is_signed(parameter.dtype));
}

llvm::Function* begin_function(Builder& b, llvm::Module& module, const std::string& name,
                               llvm::ArrayRef<llvm::Type*> parameters) {
  auto* function =
      llvm::Function::Create(llvm::FunctionType::get(b.getInt32Ty(), parameters, false),
                             llvm::Function::ExternalLinkage, name, module);
  ensure(function->getName() == name, "the name of an exported function is taken");
  function->addFnAttr(llvm::Attribute::NoUnwind);
  b.SetInsertPoint(llvm::BasicBlock::Create(b.getContext(), "", function));
  return function;
}

/// Returns whether the sizes are in range.
Value* fill_slots(Builder& b, const ExportedFunction& function, llvm::Function& entry,
                  Value* slots) {
  const auto fill = [&](int slot, Value* value) {
    b.CreateStore(value, b.CreateConstGEP1_32(b.getInt64Ty(), slots, slot));
  };
  Value* fits = b.getTrue();
  unsigned position = 1;
  for (const CParameter& parameter : function.parameters) {
    Value* value = entry.getArg(position++);
    fill(parameter.slot, widened(b, parameter, value));
    if (parameter.is_complex)
      fill(parameter.slot + 1, b.CreatePtrAdd(value, b.getInt64(size_of(parameter.dtype))));
    if (parameter.kind == CParameter::Kind::Size)
      fits = b.CreateAnd(fits, b.CreateICmpULE(value, b.getInt64(kMaxSymbolicSize)));
  }
  for (const auto& [slot, bytes] : function.tables) {
    llvm::GlobalVariable* table = b.CreateGlobalString(bytes, "opsmith_table");
    table->setUnnamedAddr(llvm::GlobalValue::UnnamedAddr::None);
    table->setAlignment(llvm::Align(64));
    fill(slot, table);
  }
  return fits;
}

void emit_functions(llvm::Module& module, llvm::Function* kernel,
                    const ExportedFunction& function) {
  Builder b(module.getContext());
  llvm::Function* run = module.getFunction("opsmith_run");
  for (llvm::Function* hidden : {kernel, run}) hidden->setLinkage(llvm::Function::InternalLinkage);
  std::vector<llvm::Type*> types{b.getPtrTy()};
  for (const CParameter& parameter : function.parameters) types.push_back(c_type(b, parameter));

  llvm::Function* lending = begin_function(b, module, function.name + "_with", types);
  Value* slots = b.CreateAlloca(llvm::ArrayType::get(b.getInt64Ty(), function.slot_count));
  Value* fits = fill_slots(b, function, *lending, slots);
  auto* accepted = llvm::BasicBlock::Create(b.getContext(), "", lending);
  auto* refused = llvm::BasicBlock::Create(b.getContext(), "", lending);
  b.CreateCondBr(fits, accepted, refused);
  b.SetInsertPoint(accepted);
  b.CreateRet(
      b.CreateCall(run, {kernel, slots, lending->getArg(0), b.getInt64(function.own_checks)}));
  b.SetInsertPoint(refused);
  b.CreateRet(b.getInt32(kBadArgument));

  llvm::Function* plain =
      begin_function(b, module, function.name, llvm::ArrayRef(types).drop_front());
  std::vector<Value*> arguments{llvm::Constant::getNullValue(b.getPtrTy())};
  for (Value& argument : plain->args()) arguments.push_back(&argument);
  b.CreateRet(b.CreateCall(lending, arguments));
}

}  // namespace

std::string generate_object(const Program& program, const Machine& machine,
                            const ExportedFunction& function, std::string_view runtime) {
  return generate_code(program, machine, CodeForm::Object, [&](llvm::Module& module) {
    // Its loops then lie in their cache lines as they did when they were tuned.
    module.begin()->setAlignment(llvm::Align(64));
    link_runtime(module, runtime);
    emit_functions(module, module.getFunction(entry_name(program)), function);
  });
}

}  // namespace opsmith
