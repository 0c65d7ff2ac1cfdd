// The contract between generated code and whatever hosts it. Plain C, so that any host can use it.
#ifndef OPSMITH_ABI_H
#define OPSMITH_ABI_H

// NOLINTBEGIN(modernize-*,performance-enum-size,readability-identifier-naming)
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// One kernel argument. Every float type travels as `real`, every integer and bool as `integer`.
typedef union opsmith_slot {
  int64_t integer;
  double real;
  void* pointer;
} opsmith_slot;

enum { OPSMITH_OK = 0, OPSMITH_BAD_INDEX = 1, OPSMITH_NO_MEMORY = 2 };

/// Describes an OPSMITH_BAD_INDEX. The caller zeroes it; the first task to fail fills it in.
typedef struct opsmith_fault {
  int64_t site;  ///< One more than the number of the check that failed.
  int64_t index;
  int64_t extent;
} opsmith_fault;

/// Runs tasks `begin` to `end - 1` of one launch and returns a status.
typedef int32_t (*opsmith_tasks)(void* closure, int64_t begin, int64_t end);

typedef double (*opsmith_math_function)(double, double);

/// Everything that generated code needs from outside. It holds no other address.
typedef struct opsmith_runtime {
  /// Runs each of `count` tasks once, in any order and on any threads. Returns a failed status if
  /// there was one.
  int32_t (*parallel_for)(opsmith_tasks tasks, void* closure, int64_t count);
  /// Memory aligned to 64 bytes, or null.
  void* (*allocate)(int64_t bytes);
  void (*release)(void* memory);
  /// Indexed by MathFunction. Functions of one argument ignore the second.
  const opsmith_math_function* math;
} opsmith_runtime;

typedef int32_t (*opsmith_kernel)(const opsmith_runtime* runtime, const opsmith_slot* arguments,
                                  opsmith_fault* fault);

#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*,performance-enum-size,readability-identifier-naming)

#endif
