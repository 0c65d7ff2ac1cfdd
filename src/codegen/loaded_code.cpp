#include <llvm/ExecutionEngine/Orc/LLJIT.h>

#include "codegen/backend.h"
#include "codegen/llvm_lock.h"
#include "ir/error.h"

namespace opsmith {
namespace {

void succeed(llvm::Error error) {
  if (error) internal_error(llvm::toString(std::move(error)));
}

template <typename T>
decltype(auto) unwrap(llvm::Expected<T>& result) {
  succeed(result.takeError());
  return *result;
}

/// Never destroyed: kernels may outlive static destructors.
llvm::orc::LLJIT& linker() {
  static llvm::orc::LLJIT& jit = []() -> llvm::orc::LLJIT& {
    register_target(llvm::Triple(host_machine().triple).isX86());
    // With none of the process's symbols in sight, code that broke the ABI would fail to link.
    auto made = llvm::orc::LLJITBuilder()
                    .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                    .setLinkProcessSymbolsByDefault(false)
                    .create();
    return *unwrap(made).release();
  }();
  return jit;
}

}  // namespace

struct LoadedCode::Library {
  llvm::orc::JITDylib& dylib;

  ~Library() {
    const std::lock_guard lock(llvm_mutex());
    llvm::orc::ExecutionSession& session = linker().getExecutionSession();
    llvm::consumeError(session.removeJITDylib(dylib));
    session.getSymbolStringPool()->clearDeadEntries();
  }
};

LoadedCode::LoadedCode(const std::string& object, const std::string& symbol) {
  static std::uint64_t loaded = 0;
  const std::lock_guard lock(llvm_mutex());
  llvm::orc::LLJIT& jit = linker();
  library_ = std::make_unique<Library>(
      jit.getExecutionSession().createBareJITDylib(std::to_string(loaded++)));
  succeed(jit.addObjectFile(library_->dylib, llvm::MemoryBuffer::getMemBufferCopy(object)));
  auto address = jit.lookup(library_->dylib, symbol);
  entry_ = unwrap(address).toPtr<opsmith_kernel>();
}

LoadedCode::~LoadedCode() = default;

}  // namespace opsmith
