# Builds the compiler, and all that links it, under a sanitizer. Needs Clang; see `make sanitize`.

if(OPSMITH_SANITIZE STREQUAL "address")
  # The check of function types looks for a mark in front of each function, which our JIT omits.
  set(sanitizer_flags -fsanitize=address,undefined -fno-sanitize=function,vptr -fno-sanitize-recover=all)
  target_compile_options(opsmith PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
  add_subdirectory(tests/fuzz)
elseif(OPSMITH_SANITIZE STREQUAL "thread")
  set(sanitizer_flags -fsanitize=thread)
else()
  message(FATAL_ERROR "OPSMITH_SANITIZE is '${OPSMITH_SANITIZE}'. Use 'address' or 'thread'.")
endif()

target_compile_options(opsmith PUBLIC ${sanitizer_flags} -O1 -gline-tables-only -Wno-deprecated-declarations)
target_compile_definitions(opsmith PUBLIC _GLIBCXX_ASSERTIONS)
target_link_options(opsmith INTERFACE ${sanitizer_flags})
target_precompile_headers(opsmith PUBLIC <algorithm> <cmath> <functional> <map> <memory> <optional> <ranges>
                          <set> <span> <unordered_map> <unordered_set> <variant> <fmt/format.h>)

# The instrumented module must not take the place of the checkout's own.
set(module_folder ${PROJECT_BINARY_DIR})
