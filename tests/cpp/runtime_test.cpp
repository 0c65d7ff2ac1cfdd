// The thread pool and the caching allocator.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/thread_pool.h"

namespace opsmith {
namespace {

/// Runs `task`, which returns a status, for each number below `count`.
template <typename Task>
std::int32_t for_each_task(std::int64_t count, Task task) {
  const auto run = [](void* closure, std::int64_t begin, std::int64_t end) {
    std::int32_t status = OPSMITH_OK;
    while (begin < end && status == OPSMITH_OK) status = (*static_cast<Task*>(closure))(begin++);
    return status;
  };
  return parallel_for(run, &task, count);
}

bool runs_each_task_once(std::int64_t count) {
  std::vector<std::atomic<int>> runs(count);
  const std::int32_t status = for_each_task(count, [&](std::int64_t task) {
    ++runs.at(task);
    return OPSMITH_OK;
  });
  return status == OPSMITH_OK && std::count(runs.begin(), runs.end(), 1) == count;
}

/// Whether as many tasks as there are threads can all wait for each other.
bool uses_every_thread() {
  std::atomic<int> arrived = 0;
  const auto meet = [&](std::int64_t) {
    ++arrived;
    for (int naps = 0; arrived < thread_count() && naps < 30'000; ++naps) usleep(1000);
    return arrived == thread_count() ? OPSMITH_OK : OPSMITH_BAD_INDEX;
  };
  return for_each_task(thread_count(), meet) == OPSMITH_OK;
}

/// Whether `check` holds in a forked child. One that hangs is ended by its alarm.
bool holds_in_child(bool (*check)()) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

TEST(ThreadPool, RunsEachTaskOnce) {
  for (const int count : {0, 1, 2, 3, 17, 1000, 100'003}) {
    EXPECT_TRUE(runs_each_task_once(count)) << count;
  }
}

TEST(ThreadPool, WakesItsWorkersFromSleep) {
  EXPECT_TRUE(uses_every_thread());
  usleep(20'000);
  EXPECT_TRUE(uses_every_thread());
}

TEST(ThreadPool, ReturnsTheStatusOfAFailedTaskAndRecovers) {
  for (const int failing : {0, 500, 999}) {
    const auto task = [&](std::int64_t i) { return i == failing ? OPSMITH_NO_MEMORY : OPSMITH_OK; };
    EXPECT_EQ(for_each_task(1000, task), OPSMITH_NO_MEMORY);
    EXPECT_TRUE(runs_each_task_once(1000));
  }
}

TEST(ThreadPool, TakesCallsFromManyThreads) {
  std::vector<std::jthread> callers(8);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int count = 0; count < 500; ++count) ASSERT_TRUE(runs_each_task_once(count));
    });
  }
}

TEST(ThreadPool, TakesCallsFromItsOwnTasks) {
  const auto task = [](std::int64_t count) {
    return runs_each_task_once(count) ? OPSMITH_OK : OPSMITH_BAD_INDEX;
  };
  EXPECT_EQ(for_each_task(50, task), OPSMITH_OK);
}

bool allocates_and_runs() {
  void* memory = allocate(1 << 20);
  release(memory);
  return memory != nullptr && runs_each_task_once(100);
}

TEST(Runtime, SurvivesAForkWhileAnotherThreadUsesIt) {
  ASSERT_TRUE(allocates_and_runs());
  const std::jthread user([](const std::stop_token& stop) {
    while (!stop.stop_requested()) ASSERT_TRUE(allocates_and_runs());
  });
  for (int forks = 0; forks < 10; ++forks) {
    ASSERT_TRUE(holds_in_child([] { return allocates_and_runs() && uses_every_thread(); }));
  }
}

TEST(Allocator, GivesAlignedBlocksThatDoNotOverlap) {
  const std::int64_t before = allocator_stats().live_bytes;
  std::vector<std::pair<unsigned char*, std::int64_t>> blocks;
  for (int power = 0; power <= 22; ++power) {
    for (const int short_by : {0, 1, 64, 128, 129, 4096}) {
      const std::int64_t bytes = std::max((1 << power) - short_by, 0);
      auto* memory = static_cast<unsigned char*>(allocate(bytes));
      ASSERT_NE(memory, nullptr) << bytes;
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory) % 64, 0) << bytes;
      std::memset(memory, static_cast<int>(blocks.size()), bytes);
      blocks.emplace_back(memory, bytes);
    }
  }
  for (std::size_t number = 0; number < blocks.size(); ++number) {
    const auto [memory, bytes] = blocks[number];
    EXPECT_EQ(std::count(memory, memory + bytes, number), bytes);
    release(memory);
  }
  EXPECT_EQ(allocator_stats().live_bytes, before);
}

TEST(Allocator, ReusesABlockForNearlyTheSameSize) {
  constexpr std::int64_t kBytes = 3'000'000;
  void* first = allocate(kBytes);
  std::memset(first, 7, kBytes);
  release(first);
  auto* second = static_cast<char*>(allocate(kBytes + 1000));
  EXPECT_EQ(second[kBytes / 2], 7) << "fresh pages would hold zeros";
  release(second);
}

TEST(Allocator, KeepsAtMostAGibibyte) {
  constexpr std::int64_t kBytes = 100 << 20;
  reset_peak();
  std::vector<void*> blocks(12);
  for (void*& block : blocks) block = allocate(kBytes);
  for (void* block : blocks) release(block);
  const AllocatorStats stats = allocator_stats();
  EXPECT_GE(stats.peak_bytes - stats.live_bytes, 12 * kBytes);
  EXPECT_LE(stats.cached_bytes, 1 << 30);
  reset_peak();
  EXPECT_EQ(allocator_stats().peak_bytes, stats.live_bytes);
}

TEST(Allocator, GivesNullForAnImpossibleSize) {
  const std::int64_t before = allocator_stats().live_bytes;
  for (const std::int64_t bytes : {-1L, 1L << 55, INT64_MAX}) EXPECT_EQ(allocate(bytes), nullptr);
  release(nullptr);
  EXPECT_EQ(allocator_stats().live_bytes, before);
}

}  // namespace
}  // namespace opsmith
