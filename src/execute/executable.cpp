#include "execute/executable.h"

#include <fmt/core.h>

#include <cstring>
#include <mutex>

#include "codegen/backend.h"
#include "codegen/image.h"
#include "graph/serialise.h"
#include "ir/print.h"
#include "runtime/interrupt.h"
#include "runtime/perf_map.h"
#include "runtime/runtime.h"
#include "store/disk_cache.h"
#include "store/records.h"

namespace opsmith {
namespace {

/// What the disk cache holds before the bytes of an image. Only this build will read it.
struct Preamble {
  std::uint64_t entry;
  std::uint64_t is_brief;
};

}  // namespace

struct Executable::State {
  std::string graph;  ///< As text, which is all that the code may depend on.
  std::string name;
  std::vector<CheckSite> sites;
  Machine machine;
  Schedules schedules;
  bool is_from_record = false;
  bool is_brief = false;
  std::optional<LoadedCode> code{};

  /// Code from the cache needs this only to be printed.
  const Compilation& compilation() {
    const std::scoped_lock lock(mutex);
    if (!made) {
      Graph fresh = read_graph(graph).graph;
      made = is_from_record ? compile_preferring(schedules, fresh, machine)
                            : Compilation(std::move(fresh), machine, schedules);
    }
    return *made;
  }

  std::string generate() {
    const Program program = compilation().legal_program();
    const Image image =
        link_image(generate_code(program, machine, CodeForm::Object), entry_name(program));
    const Preamble preamble{image.entry, program.is_brief};
    return std::string(reinterpret_cast<const char*>(&preamble), sizeof preamble) + image.bytes;
  }

  std::string find_or_generate() {
    const std::string processor = describe(machine);
    if (schedules.empty()) {
      schedules = recorded_schedules(graph, processor);
      is_from_record = !schedules.empty();
    }
    const DiskCache cache;
    const std::string key = DiskCache::key_for(
        {meaning_of(graph), processor, machine.features, std::to_string(machine.streaming_bytes),
         schedules.empty() ? "" : to_string(schedules), is_from_record ? "or else planned" : ""});
    if (std::optional<std::string> found = cache.find(key)) return std::move(*found);
    std::string generated = generate();
    cache.store(key, generated);
    return generated;
  }

  void load(const std::string& stored) {
    Preamble preamble{};
    std::memcpy(&preamble, stored.data(), sizeof preamble);
    is_brief = preamble.is_brief != 0;
    code.emplace(Image{stored.substr(sizeof preamble), preamble.entry});
    name_for_perf(reinterpret_cast<std::uintptr_t>(code->entry()) - preamble.entry,
                  stored.size() - sizeof preamble, "opsmith::" + as_identifier(name));
  }

  std::mutex mutex{};
  std::optional<Compilation> made{};
};

Executable::Executable(const Graph& graph, const Machine& machine, const Schedules& schedules,
                       Reuse reuse)
    : state_(new State{write_graph(graph), graph.name, graph.sites, machine, schedules}) {
  if (!runs_on_host(machine)) {
    state_->compilation();
    return;
  }
  state_->load(reuse == Reuse::Stored ? state_->find_or_generate() : state_->generate());
}

Executable::~Executable() = default;

void Executable::run(const opsmith_slot* arguments) const {
  const State& state = *state_;
  if (!state.code) {
    throw Error(Error::Kind::NotImplemented,
                fmt::format("this processor cannot run code for {}", state.machine.cpu),
                "compile the kernel for the host");
  }
  opsmith_fault own{};
  opsmith_fault* const watched = InterruptScope::fault();
  opsmith_fault& fault = watched != nullptr ? *watched : own;
  const std::int32_t status = state.code->entry()(&default_runtime(), arguments, &fault);
  if (status == OPSMITH_OK) return;
  if (fault.site < 0) {
    throw Error(Error::Kind::Runtime, fmt::format("SIGINT stopped '{}'", state.name),
                "the arrays that it updates are part way through");
  }
  if (fault.site != 0) throw index_error(state.sites[fault.site - 1], fault.index, fault.extent);
  throw Error(Error::Kind::Memory,
              fmt::format("no memory for the intermediate arrays of '{}'", state.name),
              "call it on smaller pieces; explain() shows what is stored whole");
}

bool Executable::is_brief() const { return state_->is_brief; }

const Machine& Executable::machine() const { return state_->machine; }

const Compilation& Executable::compilation() const { return state_->compilation(); }

}  // namespace opsmith
