#include "codegen/print_c.h"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/backend.h"
#include "codegen/c_function.h"

namespace opsmith {
namespace {

constexpr std::string_view kPrelude = R"(/* Build with -ffp-contract=off. */
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef int8_t i8; typedef int16_t i16; typedef int32_t i32; typedef int64_t i64;
typedef uint8_t u8; typedef uint16_t u16; typedef uint32_t u32; typedef uint64_t u64;
typedef float f32; typedef double f64;
#define HELPER static inline

typedef struct call_frame {
  const opsmith_runtime* runtime;
  const opsmith_slot* arguments;
  opsmith_fault* fault;
  char* arena;
  const opsmith_slot* captured;
} call_frame;

HELPER void report(opsmith_fault* fault, i32 site, i64 index, i64 extent) {
#ifdef __GNUC__
  if (!__sync_bool_compare_and_swap(&fault->site, 0, site)) return;
#else
  fault->site = site;
#endif
  fault->index = index;
  fault->extent = extent;
}
)";

std::string_view field_for(Expr value) { return is_float(value.dtype()) ? "real" : "integer"; }

/// The body of a function that holds `bytes` of memory called `memory` while `print` runs.
std::string print_body(const Program& program, COperations& operations, const Exprs& captured,
                       std::string_view memory, Expr bytes,
                       const std::function<void(CFunction&)>& print) {
  CFunction function(program, operations);
  function.on_fault = "status = OPSMITH_BAD_INDEX; goto done;";
  function.line("int32_t status = OPSMITH_OK;");
  if (bytes.is(0)) {
    function.line(fmt::format("char* const {} = 0;", memory));
  } else {
    function.line(fmt::format("char* const {} = (char*)runtime->allocate({});", memory,
                              function.value(bytes)));
    function.line(fmt::format("if (!{}) return OPSMITH_NO_MEMORY;", memory));
  }
  function.nested("", [&] { print(function); });
  function.line("goto done;");
  function.line(fmt::format("done: if ({0}) runtime->release({0});", memory));
  function.line("return status;");

  std::string opening;
  for (const int buffer : function.buffers) {
    opening += fmt::format("  char* const {} = (char*)arguments[{}].pointer;\n",
                           function.name_of_buffer(buffer), program.buffers[buffer].slot);
  }
  for (Expr value : function.values) {
    const int slot = value.pool().info(value).slot;
    opening += fmt::format("  const {0} {1} = ({0}){2}[{3}].{4};\n", operations.type_of(value),
                           CFunction::name_of(value), slot >= 0 ? "arguments" : "frame->captured",
                           slot >= 0 ? slot : std::ranges::find(captured, value) - captured.begin(),
                           field_for(value));
  }
  return opening + function.text();
}

void print_run(const Launch& launch, const std::string& name, CFunction& function) {
  function.nested("", [&] {
    function.line(
        fmt::format("opsmith_slot captured[{}] = {{{{0}}}};", launch.captured.size() + 1));
    for (std::size_t i = 0; i < launch.captured.size(); ++i) {
      const Expr value = launch.captured[i];
      function.line(
          fmt::format("captured[{}].{} = {};", i, field_for(value), function.value(value)));
    }
    function.line("call_frame frame = {runtime, arguments, fault, arena, captured};");
    const std::string tasks = function.value(launch.tasks);
    function.line(
        fmt::format("status = {0} ? runtime->parallel_for({1}, &frame, {2}) : {1}(&frame, 0, {2});",
                    function.value(launch.is_threaded), name, tasks));
    function.line("if (status != OPSMITH_OK) goto done;");
  });
}

}  // namespace

std::string print_c(const Program& program) {
  COperations operations(Dialect::C99);
  const auto launch_name = [&](std::size_t number) {
    return fmt::format("{}_launch{}", entry_name(program), number + 1);
  };
  std::string functions;
  for (std::size_t i = 0; i < program.launches.size(); ++i) {
    const Launch& launch = program.launches[i];
    const auto print_tasks = [&](CFunction& function) {
      function.nested("for (int64_t task = begin; task < end; ++task)", [&] {
        function.declare(launch.task, "task");
        function.print(launch.body);
      });
    };
    functions += fmt::format(
        "\nstatic int32_t {}(void* closure, int64_t begin, int64_t end) {{\n"
        "  const call_frame* const frame = (const call_frame*)closure;\n"
        "  const opsmith_runtime* const runtime = frame->runtime;\n"
        "  const opsmith_slot* const arguments = frame->arguments;\n"
        "  opsmith_fault* const fault = frame->fault;\n"
        "  char* const arena = frame->arena;\n"
        "  (void)arguments, (void)fault, (void)arena;\n{}}}\n",
        launch_name(i),
        print_body(program, operations, launch.captured, "scratch", launch.scratch_bytes,
                   print_tasks));
  }
  const auto print_host = [&](CFunction& function) {
    function.run = [&](int number) {
      print_run(program.launches[number], launch_name(number), function);
    };
    function.print(program.host);
  };
  functions += fmt::format(
      "\nint32_t {}(const opsmith_runtime* runtime, const opsmith_slot* arguments, opsmith_fault* "
      "fault) {{\n{}}}\n",
      entry_name(program),
      print_body(program, operations, {}, "arena", program.arena_bytes, print_host));
  return fmt::format("{}{}{}", kPrelude, operations.helpers(), functions);
}

}  // namespace opsmith
