#include <fmt/format.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <set>

#include "ir/error.h"
#include "schedule/machine.h"

namespace opsmith {
namespace {

using Features = std::set<std::string>;

Machine x86_machine(std::string cpu, const Features& features) {
  Machine machine{"x86_64-unknown-linux-gnu", std::move(cpu), ""};
  const bool has_avx512 = features.contains("avx512bw") && features.contains("avx512vl") &&
                          features.contains("avx512dq");
  machine.vector_bytes = has_avx512 ? 64 : (features.contains("avx2") ? 32 : 16);
  machine.vector_registers = has_avx512 ? 32 : 16;
  machine.has_fma = features.contains("fma");
  machine.converts_float16 = features.contains("f16c");
  machine.masks_small_lanes = has_avx512;
  machine.masks_wide_lanes = features.contains("avx2");
  machine.has_streaming_stores = true;
  return machine;
}

Machine arm_machine(std::string cpu) {
  // Atomics stay inline: the outlined ones are symbols of a library.
  Machine machine{"aarch64-unknown-linux-gnu", std::move(cpu), "+neon,-outline-atomics"};
  machine.vector_registers = 32;
  machine.has_fma = true;
  machine.converts_float16 = true;
  return machine;
}

Machine detect_host() {
#if defined(__aarch64__)
  Machine machine = arm_machine("generic");
#else
  Features present;
  Features switches;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    if (feature.second) present.insert(feature.first().str());
    switches.insert((feature.second ? "+" : "-") + feature.first().str());
  }
  if (!present.contains("sse4.2")) {
    throw Error(Error::Kind::NotImplemented, "this processor lacks SSE4.2",
                "opsmith needs x86-64-v2 or later");
  }
  // A processor that LLVM does not know is "generic", which is not a 64-bit one.
  const std::string cpu = llvm::sys::getHostCPUName().str();
  Machine machine = x86_machine(cpu == "generic" ? "x86-64" : cpu, present);
  machine.features = fmt::format("{}", fmt::join(switches, ","));
#endif
  const auto measure = [](std::int64_t& bytes, int name) {
    if (const long reported = sysconf(name); reported > 0) bytes = reported;
  };
  measure(machine.l1_bytes, _SC_LEVEL1_DCACHE_SIZE);
  measure(machine.l2_bytes, _SC_LEVEL2_CACHE_SIZE);
  measure(machine.last_level_bytes, _SC_LEVEL3_CACHE_SIZE);
  return machine;
}

}  // namespace

const Machine& host_machine() {
  static const Machine& machine = *new Machine(detect_host());
  return machine;
}

Machine machine_named(const std::string& name) {
  if (name == "x86-64-v2") return x86_machine(name, {});
  if (name == "x86-64-v3") return x86_machine(name, {"avx2", "fma", "f16c"});
  if (name == "x86-64-v4")
    return x86_machine(name, {"avx2", "fma", "f16c", "avx512bw", "avx512vl", "avx512dq"});
  if (name == "aarch64") return arm_machine("generic");
  throw Error(Error::Kind::Value, fmt::format("there is no machine '{}'", name),
              "use x86-64-v2, x86-64-v3, x86-64-v4 or aarch64");
}

bool runs_on_host(const Machine& machine) {
  const Machine& host = host_machine();
  return machine.triple == host.triple && machine.vector_bytes <= host.vector_bytes &&
         (host.has_fma || !machine.has_fma);
}

}  // namespace opsmith
