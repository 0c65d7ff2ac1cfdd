#include "compile.h"

#include "graph/interpreter.h"

namespace opsmith {

// Scaffolding for work on the front end: interprets until lowering exists.
struct Executable::State {
  Graph graph;
};

const Machine& host_machine() {
  static const Machine machine;
  return machine;
}
Machine machine_named(const std::string& /*name*/) { return {}; }

Executable::Executable(const Graph& graph, const Machine& /*machine*/,
                       const std::optional<Schedule>& /*schedule*/)
    : state_(new State{graph}) {}
Executable::~Executable() = default;
void Executable::run(const opsmith_slot* arguments) const { interpret(state_->graph, arguments); }
bool Executable::is_brief() const { return true; }
std::string Executable::source(std::string_view /*form*/) const { return to_string(state_->graph); }
std::string Executable::explain() const { return "interpreted"; }

}  // namespace opsmith
