#include "codegen/target.h"

#include <fmt/format.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <fstream>
#include <set>

#include "ir/error.h"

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
  const bool has_vnni = features.contains(has_avx512 ? "avx512vnni" : "avxvnni");
  machine.dot = has_vnni ? DotKind::MixedBytes : DotKind::Pairs;
  return machine;
}

Machine arm_machine(bool has_dot_product) {
  // Atomics stay inline: the outlined ones are symbols of a library.
  Machine machine{"aarch64-unknown-linux-gnu", "generic", "+neon,-outline-atomics"};
  if (has_dot_product) {
    machine.features += ",+dotprod";
    machine.dot = DotKind::SignedBytes;
  }
  machine.vector_registers = 32;
  machine.has_fma = true;
  machine.converts_float16 = true;
  return machine;
}

/// From the kernel's description: sysconf adds up caches that one core cannot reach. It lists them
/// by level, with the one for instructions second. Each file read adds 30 µs to a first call.
void measure_caches(Machine& machine) {
  const auto measure = [](int index, std::int64_t& bytes) {
    std::ifstream file(fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/size", index));
    std::int64_t kibibytes = 0;
    if (file >> kibibytes) bytes = kibibytes << 10;
    return kibibytes > 0;
  };
  measure(0, machine.l1_bytes);
  if (measure(2, machine.l2_bytes)) machine.last_level_bytes = machine.l2_bytes;
  measure(3, machine.last_level_bytes);
}

Machine detect_host() {
#if defined(__aarch64__)
  Machine machine = arm_machine((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0);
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
  machine.cores = static_cast<int>(std::max(sysconf(_SC_NPROCESSORS_CONF), 1L));
  measure_caches(machine);
  // Intel's servers have a last level that is little faster than memory, and shared by dozens of
  // cores.
  const bool is_amd = machine.cpu.starts_with("znver");
  const bool is_crowded = machine.vector_bytes == 64 && !is_amd;
  // A large one serves more cores, in a virtual machine also those of others, so that a kernel
  // keeps a smaller share of it.
  const std::int64_t share =
      std::clamp<std::int64_t>(machine.last_level_bytes * 5 / 8, 20 << 20, 60 << 20);
  machine.streaming_bytes =
      std::min(machine.last_level_bytes * 5 / 4, is_crowded ? 12 << 20 : share);
  machine.gains_from_near_prefetches = !is_amd || machine.vector_bytes == 64;
  return machine;
}

}  // namespace

const Machine& host_machine() {
  static const Machine& machine = *new Machine(detect_host());
  return machine;
}

Machine machine_named(const std::string& name) {
  if (name == "portable") return {.cpu = name, .has_vectors = false};
  if (name == "x86-64-v2") return x86_machine(name, {});
  if (name == "x86-64-v3") return x86_machine(name, {"avx2", "fma", "f16c"});
  if (name == "x86-64-v4")
    return x86_machine(name, {"avx2", "fma", "f16c", "avx512bw", "avx512vl", "avx512dq"});
  if (name == "aarch64" || name == "aarch64-dotprod") return arm_machine(name != "aarch64");
  throw Error(Error::Kind::Value, fmt::format("there is no machine '{}'", name),
              "use x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or aarch64-dotprod");
}

bool runs_on_host(const Machine& machine) {
  const Machine& host = host_machine();
  return machine.triple == host.triple && machine.vector_bytes <= host.vector_bytes &&
         (host.has_fma || !machine.has_fma) && machine.dot <= host.dot;
}

}  // namespace opsmith
