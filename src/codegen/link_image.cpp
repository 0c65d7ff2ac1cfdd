#include <llvm/BinaryFormat/ELF.h>
#include <llvm/ExecutionEngine/RuntimeDyld.h>
#include <llvm/Object/ObjectFile.h>

#include <deque>

#include "codegen/image.h"
#include "ir/error.h"
#include "schedule/machine.h"

namespace opsmith {
namespace {

/// Puts the sections end to end, as if from address zero. It resolves no outside symbol, so code
/// that broke the ABI would fail to link.
class FlatLayout final : public llvm::RuntimeDyld::MemoryManager,
                         public llvm::LegacyJITSymbolResolver {
 public:
  std::uint8_t* allocateCodeSection(std::uintptr_t size, unsigned alignment, unsigned /*id*/,
                                    llvm::StringRef /*name*/) override {
    // Code starts on a cache line, so that its loops lie alike in every image.
    const std::uint64_t offset = llvm::alignTo(size_, std::max<unsigned>(alignment, kLineBytes));
    size_ = offset + size;
    return sections_.emplace_back(Section{offset, std::vector<std::uint8_t>(size + 1)})
        .bytes.data();
  }

  std::uint8_t* allocateDataSection(std::uintptr_t size, unsigned alignment, unsigned id,
                                    llvm::StringRef name, bool /*is_read_only*/) override {
    return allocateCodeSection(size, alignment, id, name);
  }

  bool allowStubAllocation() const override { return false; }
  void registerEHFrames(std::uint8_t*, std::uint64_t, std::size_t) override {}
  void deregisterEHFrames() override {}
  bool finalizeMemory(std::string* /*error*/) override { return false; }
  llvm::JITSymbol findSymbol(const std::string& /*name*/) override { return nullptr; }
  llvm::JITSymbol findSymbolInLogicalDylib(const std::string& /*name*/) override { return nullptr; }

  void assign_addresses(llvm::RuntimeDyld& linker) const {
    for (const auto& [offset, bytes] : sections_) linker.mapSectionAddress(bytes.data(), offset);
  }

  [[nodiscard]] std::string joined() const {
    std::string image(size_ + 1, '\0');
    for (const auto& [offset, bytes] : sections_) std::ranges::copy(bytes, &image[offset]);
    return image;
  }

 private:
  struct Section {
    std::uint64_t offset;
    std::vector<std::uint8_t> bytes;
  };

  std::deque<Section> sections_;
  std::uint64_t size_ = 0;
};

void check_is_relocatable(const llvm::object::ObjectFile& file) {
  const unsigned absolute = file.getArch() == llvm::Triple::x86_64
                                ? unsigned{llvm::ELF::R_X86_64_64}
                                : unsigned{llvm::ELF::R_AARCH64_ABS64};
  for (const auto& section : file.sections()) {
    for (const auto& relocation : section.relocations()) {
      ensure(relocation.getType() != absolute, "generated code holds an address");
      const auto symbol = relocation.getSymbol();
      if (symbol == file.symbol_end()) continue;
      if ((llvm::cantFail(symbol->getFlags()) & llvm::object::SymbolRef::SF_Undefined) != 0)
        internal_error("generated code needs " + llvm::cantFail(symbol->getName()).str());
    }
  }
}

}  // namespace

Image link_image(std::string_view object, const std::string& symbol) {
  const auto file = llvm::cantFail(
      llvm::object::ObjectFile::createObjectFile({{object.data(), object.size()}, "kernel"}));
  check_is_relocatable(*file);
  FlatLayout layout;
  llvm::RuntimeDyld linker(layout, layout);
  linker.loadObject(*file);
  layout.assign_addresses(linker);
  linker.resolveRelocations();
  if (linker.hasError()) internal_error(linker.getErrorString().str());
  ensure(linker.getSymbolLocalAddress(symbol) != nullptr, "generated code has no entry point");
  return {layout.joined(), linker.getSymbol(symbol).getAddress()};
}

}  // namespace opsmith
