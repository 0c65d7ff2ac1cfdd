#include "script/lower.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "graph/script.h"
#include "ir/build.h"
#include "ir/print.h"
#include "ir/prove.h"
#include "lower/vectorise.h"
#include "script/lane_loop.h"
#include "script/vector_loop.h"

namespace opsmith {
namespace {

constexpr std::int64_t kTripsInStrip = 4096;
/// Of a GPU launch whose threads have arrays of their own.
constexpr std::int64_t kMostThreadsWithScratch = 1 << 14;

class ScriptLowering {
 public:
  ScriptLowering(const Graph& graph, const Machine& machine, int gpu_threads,
                 const LoopTiles& tiles, ProgramBuilder& builder)
      : graph_(graph),
        pool_(*graph.pool),
        machine_(machine),
        gpu_threads_(gpu_threads),
        // A launch takes as long as one thread of a GPU needs for far less.
        worth_sharing_(static_cast<double>(tiles.least_work) * (gpu_threads > 0 ? 1.0 / 32 : 3)),
        builder_(builder),
        placements_(builder.place_slots(graph)),
        memory_(&builder.arena) {}

  std::string lower() {
    const Script& script = *graph_.scripts[0];
    builder_.program.is_brief = false;
    note("script " + script.name, {});
    lower_steps(script.steps, builder_.program.host, true);
    for (const int buffer : in_arena_) builder_.arena.release(buffer);
    return std::move(explanation_);
  }

 private:
  [[nodiscard]] bool is_gpu() const { return gpu_threads_ > 0; }

  void note(const std::string& words, const Location& location) {
    std::string text = words;
    if (location.line > 0)
      text +=
          fmt::format("  {}:{}", location.file.substr(location.file.rfind('/') + 1), location.line);
    explanation_ += std::string(2 * depth_, ' ') + on_one_line(std::move(text)) + '\n';
  }

  void note(const For& loop, const std::string& outcome) {
    note(fmt::format("for {}: {}{}{}",
                     loop.label.empty() ? pool_.info(loop.variable).name : loop.label, outcome,
                     loop.obstacle.empty() ? "" : ", as ", loop.obstacle),
         loop.location);
  }

  [[nodiscard]] bool is_launch(const Step& step) const {
    const auto* loop = std::get_if<For>(&step);
    if (loop == nullptr || loop->order != LoopOrder::Independent) return false;
    return estimate_work({&step, 1}) >= worth_sharing_ / 2 || is_open_ended(*loop);
  }

  /// Whether a size that is not known yet decides the work.
  [[nodiscard]] bool is_open_ended(const For& loop) const {
    return host_variables_.empty() && !(loop.end() - loop.begin()).as_int();
  }

  [[nodiscard]] bool needs_host(const Step& step) const {
    bool has_launch = false;
    for_each_step({&step, 1}, [&](const Step& inner) { has_launch |= is_launch(inner); });
    return has_launch || exits_early({&step, 1});
  }

  Expr evaluate(Expr e, Block& block) const {
    return Vectoriser(builder_.program, {}, block).value(with_loads(e, placements_, machine_));
  }

  /// A variable, so that the value is found once and can be handed to launches.
  Expr hold(Expr variable, Expr value, Block& block) {
    block.emplace_back(Let{variable, evaluate(value, block)});
    return variable;
  }

  void place(StageId id, bool is_private) {
    const Stage& array = graph_[id];
    if (array.slot >= 0) return;
    if (is_private && array.rank == 0) {
      const int buffer = builder_.program.add(
          {.kind = Buffer::Kind::Register, .name = graph_.label(id), .type = array.dtype});
      placements_[id] = {buffer, {}, pool_.index(0)};
      return;
    }
    std::vector<int> order(array.rank);
    std::iota(order.begin(), order.end(), 0);
    placements_[id] = place_dense(*memory_, graph_.label(id), array, array.extents, order);
    if (memory_ == &builder_.arena) in_arena_.push_back(placements_[id].buffer);
  }

  /// Runs of steps that need no host go to one thread: the host's own, or one on the GPU.
  void lower_on_host(std::span<const Step> steps, Block& block) {
    const std::size_t outer_variables = host_variables_.size();
    while (!steps.empty()) {
      const std::size_t length =
          std::ranges::find_if(steps, [&](const Step& s) { return needs_host(s); }) - steps.begin();
      if (length == 0) {
        lower_step(steps[0], block, true);
        steps = steps.subspan(1);
        continue;
      }
      const std::span<const Step> run = steps.first(length);
      steps = steps.subspan(length);
      const Footprint later(steps);
      Steps rest;
      for (const Step& step : run) {
        const auto* declare = std::get_if<Declare>(&step);
        if (declare != nullptr && later.touches(declare->array)) {
          place(declare->array, false);
        } else {
          rest.push_back(step);
        }
      }
      if (!is_gpu()) {
        for (const Step& step : rest) lower_step(step, block, false);
      } else if (!rest.empty()) {
        Launch launch = start_launch(pool_.index(1), 1);
        for (const Step& step : rest) lower_step(step, launch.body, false);
        builder_.run(std::move(launch), &block);
      }
    }
    host_variables_.resize(outer_variables);
  }

  void lower_steps(std::span<const Step> steps, Block& block, bool on_host) {
    ++depth_;
    if (on_host) {
      lower_on_host(steps, block);
    } else {
      for (const Step& step : steps) lower_step(step, block, false);
    }
    --depth_;
  }

  void lower_step(const Step& step, Block& block, bool on_host) {
    match(
        step, [&](const Declare& s) { place(s.array, true); },
        [&](const Assign& s) {
          Vectoriser scalars(builder_.program, {}, block);
          const auto lower = [&](Expr e) {
            return scalars.value(with_loads(e, placements_, machine_));
          };
          const Expr value = lower(s.value);
          Exprs indices;
          for (Expr index : s.indices) indices.push_back(lower(index));
          const Placement& place = placements_[s.array];
          block.emplace_back(
              Store{place.buffer, place.offset(indices), value, pool_.boolean(true)});
        },
        [&](const Verify& s) { evaluate(s.value, block); },
        [&](const For& s) {
          for (const auto& [variable, value] : s.bindings) {
            hold(variable, value, block);
            if (on_host) host_variables_.push_back(variable);
          }
          if (on_host && is_launch(step)) return launch(s, block);
          lower_loop(s, block, on_host);
        },
        [&](const Branch& s) {
          const Expr holds = evaluate(s.condition, block);
          for (const auto& [condition, arm] :
               {std::pair(holds, &s.taken), std::pair(~holds, &s.otherwise)}) {
            if (arm->empty() || condition.is(0)) continue;
            If test{condition, {}};
            --depth_;
            lower_steps(*arm, test.body, on_host);
            ++depth_;
            block.emplace_back(std::move(test));
          }
        },
        [&](const Region& s) {
          if (s.repeats) note("while: serial", s.location);
          Scope scope{s.label, s.repeats, {}};
          lower_steps(s.body, scope.body, on_host);
          block.emplace_back(std::move(scope));
        },
        [&](const Exit& s) { block.emplace_back(Leave{s.label}); });
  }

  void lower_loop(const For& loop, Block& block, bool on_host) {
    if (auto nest = on_host ? std::nullopt : as_vector_loop(graph_, loop, placements_, machine_)) {
      const int lanes = nest->levels[0].lanes;
      note(loop, lanes == 1 ? "serial"
                            : fmt::format("vectorised, {} lanes{}", lanes,
                                          loop.obstacle.empty() ? "" : ", on one thread"));
      // A total is touched only if the loop runs.
      If runs{lt(loop.begin(), loop.end()), {}};
      emit_nest(std::move(*nest), machine_, builder_.program, runs.body);
      block.emplace_back(std::move(runs));
      return;
    }
    if (!on_host && gains_from_lanes(graph_, loop, machine_)) {
      note(loop, fmt::format("a trip in each of {} lanes", machine_.lanes_for(DType::F32)));
      emit_lane_loop(graph_, loop, machine_, placements_, builder_.program, block);
      return;
    }
    note(loop, loop.order == LoopOrder::Independent ? "independent, on one thread" : "serial");
    Loop lowered{loop.variable, loop.begin(), loop.end(), {}};
    if (on_host) host_variables_.push_back(loop.variable);
    lower_steps(loop.body, lowered.body, on_host);
    if (on_host) host_variables_.pop_back();
    block.emplace_back(std::move(lowered));
  }

  [[nodiscard]] Launch start_launch(Expr tasks, int threads) const {
    const Expr zero = pool_.index(0);
    Launch launch{pool_.ranged("task", zero, tasks), tasks, pool_.boolean(true), zero};
    launch.origin = on_one_line(graph_.scripts[0]->name);
    launch.captured = host_variables_;
    launch.threads = threads;
    if (is_gpu()) launch.thread = pool_.ranged("thread", zero, pool_.index(threads));
    return launch;
  }

  void launch(const For& loop, Block& host) {
    MemoryPlan scratch(builder_.program, pool_, Buffer::Kind::Scratch);
    memory_ = &scratch;
    Launch launch = is_gpu() ? launch_on_gpu(loop) : launch_on_cpu(loop);
    memory_ = &builder_.arena;
    launch.scratch_bytes = scratch.finish();
    if (is_gpu() && !launch.scratch_bytes.is(0)) {
      launch.scratch = in_arena_.emplace_back(
          builder_.arena.acquire("scratch", DType::U8, {scratch_threads_, launch.scratch_bytes}));
    }
    builder_.run(std::move(launch), &host);
  }

  Launch launch_on_cpu(const For& loop) {
    const Expr trips = max(loop.end() - loop.begin(), 0);
    const double each = 1 + estimate_work(loop.body);
    // Light trips go in strips, which can be vectorised.
    const int lanes = gains_from_lanes(graph_, loop, machine_) ? machine_.lanes_for(DType::F32) : 1;
    const std::int64_t length =
        each > 256 ? lanes
                   : std::min<std::int64_t>(
                         kTripsInStrip,
                         round_up(static_cast<std::int64_t>(estimate_trips(loop) / 8) + 1, 16));
    Launch launch = start_launch(ceil_div(trips, length), 1);
    launch.is_threaded =
        lt(1, launch.tasks) & lt(static_cast<std::int64_t>(worth_sharing_ / each), trips);
    note(loop, "threaded");
    const Expr begin = loop.begin() + launch.task * length;
    if (length == 1) {
      launch.body.emplace_back(Let{loop.variable, begin});
      lower_steps(loop.body, launch.body, false);
      return launch;
    }
    For strip = loop;
    strip.bindings.clear();
    strip.variable =
        pool_.ranged(pool_.info(loop.variable).name, begin, min(begin + length, loop.end()));
    strip.body = substituted(loop.body, {{loop.variable, strip.variable}});
    lower_steps(Steps{strip}, launch.body, false);
    return launch;
  }

  /// Gives a thread to each point of a box around the independent loops that nest perfectly.
  Launch launch_on_gpu(const For& outermost) {
    std::vector<const For*> loops{&outermost};
    Exprs extents{max(outermost.end() - outermost.begin(), 0)};
    while (loops.back()->body.size() == 1) {
      const auto* inner = std::get_if<For>(&loops.back()->body[0]);
      if (inner == nullptr || inner->order != LoopOrder::Independent || !inner->bindings.empty())
        break;
      const Expr longest = upper_bound_of(inner->end() - inner->begin());
      if (!longest || static_cast<double>(estimate_value(longest).value_or(1L << 40)) >
                          4 * estimate_trips(*inner))
        break;
      loops.push_back(inner);
      extents.push_back(max(longest, 0));
    }
    const Expr points = product(pool_, extents);
    const Footprint footprint(loops.back()->body);
    const bool has_scratch =
        std::ranges::any_of(footprint.declared, [&](StageId id) { return graph_[id].rank > 0; });
    Expr blocks = ceil_div(points, gpu_threads_);
    if (has_scratch) {
      blocks = min(blocks, ceil_div(kMostThreadsWithScratch, gpu_threads_));
      scratch_threads_ =
          min(upper_bound_of(blocks) * gpu_threads_, kMostThreadsWithScratch + gpu_threads_);
    }
    Launch launch = start_launch(blocks, gpu_threads_);
    for (const For* loop : loops) note(*loop, "across the GPU's threads");

    const Expr grid = blocks * gpu_threads_;
    const Expr rounds = has_scratch ? floor_div(points + grid - 1, grid) : pool_.index(1);
    Loop round{pool_.ranged("round", pool_.index(0), rounds), pool_.index(0), rounds, {}};
    Expr position = round.variable * grid + launch.task * gpu_threads_ + launch.thread;
    Block* body = &append_and_enter(round.body, If{lt(position, points), {}});
    Exprs offsets(loops.size());
    for (std::size_t i = loops.size(); i-- > 0;) {
      offsets[i] = i == 0 ? position : position % extents[i];
      position = floor_div(position, extents[i]);
    }
    for (std::size_t i = 0; i < loops.size(); ++i) {
      const Expr value = loops[i]->begin() + offsets[i];
      if (i > 0) body = &append_and_enter(*body, If{lt(value, loops[i]->end()), {}});
      body->emplace_back(Let{loops[i]->variable, value});
    }
    lower_steps(loops.back()->body, *body, false);
    launch.body.emplace_back(std::move(round));
    return launch;
  }

  const Graph& graph_;
  ExprPool& pool_;
  const Machine& machine_;
  int gpu_threads_;
  double worth_sharing_;  // In scalar operations.
  ProgramBuilder& builder_;
  Placements placements_;
  MemoryPlan* memory_;  // For the arrays that are declared now.
  std::vector<int> in_arena_;
  Exprs host_variables_;
  Expr scratch_threads_;
  std::string explanation_;
  std::size_t depth_ = 0;
};

}  // namespace

std::string lower_script(const Graph& part, const Machine& machine, int gpu_threads,
                         const LoopTiles& tiles, ProgramBuilder& builder) {
  return ScriptLowering(part, machine, gpu_threads, tiles, builder).lower();
}

}  // namespace opsmith
