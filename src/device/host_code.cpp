#include "device/host_code.h"

#include <algorithm>
#include <set>
#include <utility>

#include "ir/build.h"
#include "ir/tape.h"
#include "ir/walk.h"

namespace opsmith {

/// Makes the host's variables, and what it loads, into further parameters, so that tapes can
/// evaluate its expressions.
class HostCode::Translator {
 public:
  Translator(HostCode& code, ExprPool& pool, const Program& program,
             const std::vector<GpuKernel>& kernels)
      : code_(code), pool_(pool), program_(program), kernels_(kernels) {}

  Action translate(const Block& block) {
    std::vector<Action> actions;
    for (const Stmt& stmt : block) actions.push_back(translate(stmt));
    return [actions](Frame& frame) {
      for (const Action& action : actions) {
        if (const int label = action(frame); label >= 0) return label;
      }
      return -1;
    };
  }

  std::set<int> buffers;

 private:
  using Values = std::function<void(Frame&, Scalar*)>;

  int new_slot(Expr stands_for) {
    parameters_[stands_for] =
        pool_.variable(stands_for.type(), {.name = "host", .slot = code_.slot_count_});
    return code_.slot_count_++;
  }

  Values values(const Exprs& roots) {
    std::vector<std::function<void(Frame&)>> loads;
    const auto tape_of = [&](const Exprs& expressions) {
      return Tape(replacer(parameters_)(expressions));
    };
    for (Expr load : find_all(roots, Op::Load)) {
      buffers.insert(static_cast<int>(load->payload));
      loads.emplace_back([&code = code_, place = tape_of(load->args), slot = new_slot(load),
                          buffer = load->payload, dtype = load.dtype()](Frame& frame) {
        std::array<Scalar, 2> predicate_and_offset;
        place.evaluate(frame.slots.data(), predicate_and_offset.data());
        if (predicate_and_offset[0].bits == 0) return;
        code.raise_any_fault(frame);
        std::int64_t bytes = 0;
        frame.session.read(frame.addresses[buffer] + predicate_and_offset[1].bits, &bytes,
                           size_of(dtype));
        frame.slots[slot].integer = load_scalar(dtype, &bytes).bits;
      });
    }
    return [loads, tape = tape_of(roots)](Frame& frame, Scalar* results) {
      for (const auto& load : loads) load(frame);
      tape.evaluate(frame.slots.data(), results);
    };
  }

  /// A function that gives the values of this many expressions.
  template <typename... Roots>
  auto integers(Roots... roots) {
    return [evaluate = values({roots...})](Frame& frame) {
      std::array<Scalar, sizeof...(roots)> results;
      evaluate(frame, results.data());
      return std::bit_cast<std::array<std::int64_t, sizeof...(roots)>>(results);
    };
  }

  Action launch(std::size_t number) {
    const GpuKernel& kernel = kernels_[number];
    buffers.insert(kernel.buffers.begin(), kernel.buffers.end());
    code_.has_checks_ |= kernel.has_fault;
    // The number of blocks is evaluated into the place of the fault's address.
    Exprs roots = kernel.values;
    roots.push_back(program_.launches[number].tasks);
    return [number, used = kernel.buffers, count = kernel.buffers.size() + roots.size(),
            evaluate = values(roots), has_fault = kernel.has_fault,
            threads = program_.launches[number].threads](Frame& frame) {
      thread_local std::vector<Scalar> scalars;
      thread_local std::vector<opsmith_slot> arguments;
      scalars.resize(count);
      std::ranges::transform(used, scalars.begin(),
                             [&](int buffer) { return Scalar{frame.addresses[buffer]}; });
      evaluate(frame, scalars.data() + used.size());
      const std::int64_t blocks = std::exchange(scalars.back().bits, frame.fault);
      arguments.resize(has_fault ? count : count - 1);
      for (std::size_t i = 0; i < arguments.size(); ++i) arguments[i].integer = scalars[i].bits;
      if (blocks > 0) frame.session.launch(frame.module, number, blocks, threads, arguments);
      return -1;
    };
  }

  Action translate(const Stmt& stmt) {
    Action action;
    match(
        stmt, [&](const Run& s) { action = launch(s.launch); },
        [&](const Loop& s) {
          const auto range = integers(s.begin, s.end);
          const int slot = new_slot(s.variable);
          action = [range, slot, body = translate(s.body)](Frame& frame) {
            int label = -1;
            for (auto [counter, end] = range(frame); counter < end && label < 0; ++counter) {
              frame.slots[slot].integer = counter;
              label = body(frame);
            }
            return label;
          };
        },
        [&](const If& s) {
          const auto holds = integers(s.condition);
          action = [holds, body = translate(s.body)](Frame& frame) {
            return holds(frame)[0] != 0 ? body(frame) : -1;
          };
        },
        [&](const Let& s) {
          const auto value = integers(s.value);
          action = [value, slot = new_slot(s.variable)](Frame& frame) {
            frame.slots[slot].integer = value(frame)[0];
            return -1;
          };
        },
        [&](const Assert& s) {
          action = [&code = code_, site = s.site,
                    test = integers(s.fails, s.index, s.extent)](Frame& frame) {
            const auto [fails, index, extent] = test(frame);
            if (fails != 0) throw index_error(code.sites_[site], index, extent);
            return -1;
          };
        },
        [&](const Scope& s) {
          action = [own = s.label, repeats = s.repeats, body = translate(s.body)](Frame& frame) {
            int label = body(frame);
            while (repeats && label < 0) label = body(frame);
            return label == own ? -1 : label;
          };
        },
        [&](const Leave& s) { action = [label = s.label](Frame&) { return label; }; },
        [](const auto&) { internal_error("a GPU's host only steers"); });
    return action;
  }

  HostCode& code_;
  ExprPool& pool_;
  const Program& program_;
  const std::vector<GpuKernel>& kernels_;
  ExprMap parameters_;
};

HostCode::HostCode(const Graph& graph, const Program& program,
                   const std::vector<GpuKernel>& kernels)
    : sites_(graph.sites), slot_count_(graph.slot_count) {
  Translator translator(*this, *graph.pool, program, kernels);
  action_ = translator.translate(program.host);
  buffers_.assign(translator.buffers.begin(), translator.buffers.end());
}

void HostCode::raise_any_fault(Frame& frame) const {
  if (!has_checks_) return;
  opsmith_fault fault{};
  frame.session.read(frame.fault, &fault, sizeof fault);
  if (fault.site != 0) throw index_error(sites_[fault.site - 1], fault.index, fault.extent);
}

void HostCode::run(Frame& frame) const {
  frame.slots.resize(slot_count_);
  action_(frame);
  raise_any_fault(frame);
}

}  // namespace opsmith
