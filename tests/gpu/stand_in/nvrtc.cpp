// In place of NVRTC. It has the real one compile each program for sm_80 and sm_90, unless
// OPSMITH_SKIP_NVRTC is set, and then gives the text itself as the machine code.
#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct _nvrtcProgram {
  std::string source;
  std::string log{};
};

namespace {

constexpr std::array kTargets{80, 90};

void* real(const char* name) {
  static void* const library = dlopen(REAL_NVRTC, RTLD_NOW | RTLD_LOCAL);
  return dlsym(library, name);
}

#define REAL(name) reinterpret_cast<decltype(&(name))>(real(#name))

nvrtcResult size_of(const std::string& text, std::size_t* size) {
  *size = text.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult copy(const std::string& text, char* place) {
  std::memcpy(place, text.c_str(), text.size() + 1);
  return NVRTC_SUCCESS;
}

nvrtcResult compile_for(int target, nvrtcProgram program, std::vector<const char*> options) {
  const std::string architecture = "--gpu-architecture=sm_" + std::to_string(target);
  for (const char*& option : options) {
    if (std::string_view(option).starts_with("--gpu-architecture=")) option = architecture.c_str();
  }
  options.push_back("--no-cache");  // Its cache is the driver's.
  nvrtcProgram own = nullptr;
  REAL(nvrtcCreateProgram)(&own, program->source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  const nvrtcResult result = REAL(nvrtcCompileProgram)(own, options.size(), options.data());
  std::size_t size = 0;
  REAL(nvrtcGetProgramLogSize)(own, &size);
  program->log.resize(size);
  REAL(nvrtcGetProgramLog)(own, program->log.data());
  REAL(nvrtcDestroyProgram)(&own);
  return result;
}

}  // namespace

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = kTargets.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* targets) {
  std::ranges::copy(kTargets, targets);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/,
                               int /*headers*/, const char* const* /*contents*/,
                               const char* const* /*names*/) {
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  if (std::getenv("OPSMITH_SKIP_NVRTC") != nullptr) return NVRTC_SUCCESS;
  for (const int target : kTargets) {
    const nvrtcResult result = compile_for(target, program, {options, options + count});
    if (result != NVRTC_SUCCESS) return result;
  }
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram p, size_t* size) { return size_of(p->log, size); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram p, char* log) { return copy(p->log, log); }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram p, size_t* size) { return size_of(p->source, size); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram p, char* image) { return copy(p->source, image); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram p, size_t* size) { return size_of(p->source, size); }
nvrtcResult nvrtcGetPTX(nvrtcProgram p, char* image) { return copy(p->source, image); }

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete *program;
  return NVRTC_SUCCESS;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
