// Loops that do nothing but move memory or multiply and add, to find what the machine can do.
// They share no code with opsmith. limits.py compiles this file for the host.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace {

#if defined(__AVX512F__)
constexpr std::size_t kVectorBytes = 64;
#elif defined(__AVX__)
constexpr std::size_t kVectorBytes = 32;
#else
constexpr std::size_t kVectorBytes = 16;
#endif

using Vector [[gnu::vector_size(kVectorBytes)]] = float;

void store_past_cache(Vector* place, Vector value) {
#if defined(__AVX512F__)
  _mm512_stream_ps(reinterpret_cast<float*>(place), value);
#elif defined(__AVX__)
  _mm256_stream_ps(reinterpret_cast<float*>(place), value);
#else
  *place = value;
#endif
}

/// Makes a value that the compiler must compute and can assume nothing about.
void keep(Vector& value) {
#ifdef __x86_64__
  asm volatile("" : "+v"(value));
#else
  asm volatile("" : "+w"(value));
#endif
}

}  // namespace

/// Reads one aligned buffer and writes another, each at an even pace. Several streams at once keep
/// more requests in flight than one does. Repeats hide the cost of starting the threads.
extern "C" void stream(const Vector* input, std::int64_t read_bytes, Vector* output,
                       std::int64_t written_bytes, bool bypass_cache, int threads, int repeats) {
  constexpr std::int64_t kStreams = 4;
  constexpr std::int64_t kVectorsPerStep = 16;
  const std::int64_t reads = read_bytes / std::int64_t{kVectorBytes} / kStreams;
  const std::int64_t writes = written_bytes / std::int64_t{kVectorBytes} / kStreams;
  const std::int64_t steps = std::max(reads, writes) / kVectorsPerStep + 1;
#pragma omp parallel for num_threads(threads)
  for (int thread = 0; thread < threads; ++thread) {
    const std::int64_t first = steps * thread / threads;
    const std::int64_t last = steps * (thread + 1) / threads;
    // Positions advance in fixed point, as a division at each step would slow the loop.
    const std::int64_t read_pace = (reads << 24) / steps + 1;
    const std::int64_t write_pace = (writes << 24) / steps + 1;
    Vector value{};
    for (int repeat = 0; repeat < repeats; ++repeat) {
      for (std::int64_t step = first; step < last; ++step) {
        const std::int64_t read_end = std::min(reads, (step + 1) * read_pace >> 24);
        for (std::int64_t i = step * read_pace >> 24; i < read_end; ++i) {
#pragma GCC unroll kStreams
          for (std::int64_t part = 0; part < kStreams; ++part) {
            value = input[part * reads + i];
            keep(value);
          }
        }
        const std::int64_t write_end = std::min(writes, (step + 1) * write_pace >> 24);
        for (std::int64_t i = (step * write_pace >> 24) * kStreams; i < write_end * kStreams; ++i) {
          if (bypass_cache) {
            store_past_cache(output + i, value);
          } else {
            output[i] = value;
          }
        }
      }
    }
  }
}

/// Runs independent chains of multiply-adds on every thread. Returns the float32 operations done.
extern "C" double multiply_add(std::int64_t steps, int threads) {
  constexpr int kChains = 12;
#pragma omp parallel for num_threads(threads)
  for (int thread = 0; thread < threads; ++thread) {
    std::array<Vector, kChains> chains{};
    Vector factor = Vector{} + 0.5F;
    keep(factor);
    for (std::int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll kChains
      for (Vector& chain : chains) {
        Vector next = chain * factor + factor;
        keep(next);
        chain = next;
      }
    }
  }
  constexpr std::size_t kLanes = kVectorBytes / sizeof(float);
  return 2.0 * kLanes * kChains * static_cast<double>(steps * threads);
}
