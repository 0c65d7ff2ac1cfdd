/* What an exported kernel carries in place of src/runtime: threads, memory and library maths.
 * It is part of exported C source, and is built into bitcode for object files. That build has no
 * headers, as it serves other processors too, so the few system calls are declared here. */
#if __STDC_HOSTED__ /* Exported source has both of those files before this one. */
#define OPSMITH_ENTRY static
#else
#include "opsmith/abi.h"
#include "maths.c"
#define OPSMITH_ENTRY
#endif
#include <stddef.h>

#define OPSMITH_BAD_ARGUMENT 3

/* ---- Memory. A header sits just before what the kernel sees. */

typedef struct opsmith_block {
  void* start;
  int64_t bytes;
} opsmith_block;

static void* opsmith_labelled(void* memory, void* start, int64_t bytes) {
  const opsmith_block block = {start, bytes};
  ((opsmith_block*)memory)[-1] = block;
  return memory;
}

static void* opsmith_new_block(int64_t bytes) {
  const int fits = bytes >= 0 && (uint64_t)bytes < SIZE_MAX / 2;
  char* start = fits ? (char*)OPSMITH_LIBC(malloc)((size_t)bytes + 128) : NULL;
  return start == NULL ? NULL : opsmith_labelled(start + 128 - (uintptr_t)start % 64, start, bytes);
}

static void opsmith_free_block(void* memory) {
  OPSMITH_LIBC(free)(((opsmith_block*)memory)[-1].start);
}

#if defined(__linux__) && defined(__GNUC__) && defined(__LP64__) && \
    (defined(__x86_64__) || defined(__aarch64__))

#define OPSMITH_SYSTEM(result, name, parameters) \
  extern result opsmith_system_##name parameters __asm__(#name)
OPSMITH_SYSTEM(long, syscall, (long, ...));
OPSMITH_SYSTEM(int, clock_gettime, (int, long*));
OPSMITH_SYSTEM(int, getpid, (void));
OPSMITH_SYSTEM(char*, getenv, (const char*));
OPSMITH_SYSTEM(long, strtol, (const char*, char**, int));
OPSMITH_SYSTEM(void*, fopen, (const char*, const char*));
OPSMITH_SYSTEM(int, fscanf, (void*, const char*, ...));
OPSMITH_SYSTEM(int, fclose, (void*));
OPSMITH_SYSTEM(void*, mmap, (void*, size_t, int, int, int, long));
OPSMITH_SYSTEM(int, munmap, (void*, size_t));
OPSMITH_SYSTEM(int, madvise, (void*, size_t, int));
OPSMITH_SYSTEM(int, sched_yield, (void));
OPSMITH_SYSTEM(int, sched_getcpu, (void));
OPSMITH_SYSTEM(int, sched_getaffinity, (int, size_t, uint64_t*));
OPSMITH_SYSTEM(int, sched_setaffinity, (int, size_t, const uint64_t*));
OPSMITH_SYSTEM(int, sigfillset, (uint64_t*));
OPSMITH_SYSTEM(int, pthread_sigmask, (int, const uint64_t*, uint64_t*));
OPSMITH_SYSTEM(int, pthread_create, (unsigned long*, const void*, void* (*)(void*), void*));
OPSMITH_SYSTEM(int, pthread_atfork, (void (*)(void), void (*)(void), void (*)(void)));

/* The bitcode may hold no inline assembly, as the compiler carries no assembler. */
#ifdef __x86_64__
#define OPSMITH_FUTEX 202
#define OPSMITH_RELAX() __builtin_ia32_pause()
#else
#define OPSMITH_FUTEX 98
#ifdef __clang__
#define OPSMITH_RELAX() __builtin_arm_yield()
#else
#define OPSMITH_RELAX() __asm__ __volatile__("yield")
#endif
#endif
enum {
  OPSMITH_FUTEX_WAIT = 128,
  OPSMITH_FUTEX_WAKE = 129,
  OPSMITH_CLOCK_MONOTONIC = 1,
  OPSMITH_SIG_SETMASK = 2,
  OPSMITH_PROT_READ_WRITE = 3,
  OPSMITH_MAP_PRIVATE_ANONYMOUS = 0x22,
  OPSMITH_MADV_HUGEPAGE = 14,
  OPSMITH_SET_WORDS = 16, /* Of a cpu_set_t or a sigset_t. */
  OPSMITH_MOST_THREADS = 1024,
  OPSMITH_SPIN_NANOSECONDS = 100000,
  OPSMITH_KEPT_BLOCKS = 64,
  OPSMITH_KEPT_BYTES = 512 << 20,
  OPSMITH_SMALLEST_MAPPED = 64 << 10,
  OPSMITH_PAGE = 4096,
  OPSMITH_HUGE_PAGE = 2 << 20
};

#define OPSMITH_LOAD(word) __atomic_load_n(&(word), __ATOMIC_SEQ_CST)
#define OPSMITH_STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)
#define OPSMITH_ADD(word, value) __atomic_add_fetch(&(word), value, __ATOMIC_SEQ_CST)
#define OPSMITH_SWAP(word, value) __atomic_exchange_n(&(word), value, __ATOMIC_SEQ_CST)

typedef struct __attribute__((aligned(128))) opsmith_signal {
  uint32_t value;
  uint32_t sleepers;
} opsmith_signal;

typedef struct __attribute__((aligned(128))) opsmith_share {
  int64_t next;
  int64_t end;
} opsmith_share;

/* One for all the kernels in a binary. The number in its name changes with its layout. */
__attribute__((weak, visibility("hidden"))) struct opsmith_state {
  int32_t is_locked, kept_count;
  uint32_t stagger;
  int64_t kept_bytes;
  void* kept[OPSMITH_KEPT_BLOCKS]; /* Oldest first. */
  int32_t is_busy, follows_forks, threads, callers_cpu, status;
  opsmith_tasks tasks;
  void* closure;
  opsmith_signal epoch;  /* Odd while workers may join a call. */
  opsmith_signal inside; /* Workers that may be looking at the call. */
  opsmith_share shares[OPSMITH_MOST_THREADS];
} opsmith_state_1;
#define OPSMITH_STATE opsmith_state_1

/* A forked child has none of its parent's other threads, whatever they were doing. */
static void opsmith_forget_threads(void) {
  const opsmith_signal unused = {0, 0};
  OPSMITH_STATE.epoch = OPSMITH_STATE.inside = unused;
  OPSMITH_STATE.is_busy = OPSMITH_STATE.threads = 0;
  if (OPSMITH_SWAP(OPSMITH_STATE.is_locked, 0)) OPSMITH_STATE.kept_bytes = OPSMITH_STATE.kept_count = 0;
}

static void opsmith_follow_forks(void) {
  if (!OPSMITH_LOAD(OPSMITH_STATE.follows_forks) && !OPSMITH_SWAP(OPSMITH_STATE.follows_forks, 1))
    opsmith_system_pthread_atfork(NULL, NULL, opsmith_forget_threads);
}

/* ---- Large blocks, as in src/runtime/allocator.cpp. They are mapped, since pages that malloc has
 * used before would stay small, and kept, since fresh pages often cost more than the kernel. */

static int64_t opsmith_size_of(void* memory) { return ((opsmith_block*)memory)[-1].bytes; }

/* With room for the header, and to start on a huge page if it can fill one. */
static size_t opsmith_mapped_length(int64_t bytes) {
  const size_t used = (size_t)bytes + OPSMITH_PAGE;
  return used < OPSMITH_HUGE_PAGE ? used : used + OPSMITH_HUGE_PAGE;
}

static void* opsmith_map_block(int64_t bytes) {
  const size_t length = opsmith_mapped_length(bytes);
  char* const start = (char*)opsmith_system_mmap(NULL, length, OPSMITH_PROT_READ_WRITE,
                                                 OPSMITH_MAP_PRIVATE_ANONYMOUS, -1, 0);
  if ((intptr_t)start == -1) return NULL;
  char* first = start;
  if (length > OPSMITH_HUGE_PAGE) {
    first += -(uintptr_t)start % OPSMITH_HUGE_PAGE;
    opsmith_system_madvise(first, length - OPSMITH_HUGE_PAGE, OPSMITH_MADV_HUGEPAGE);
  }
  return opsmith_labelled(first + 64 + OPSMITH_ADD(OPSMITH_STATE.stagger, 1) % 8 * 320, start, bytes);
}

static void opsmith_unmap_block(void* memory) {
  const opsmith_block block = ((opsmith_block*)memory)[-1];
  opsmith_system_munmap(block.start, opsmith_mapped_length(block.bytes));
}

static void opsmith_lock_kept(void) {
  opsmith_follow_forks();
  for (int tries = 0; OPSMITH_SWAP(OPSMITH_STATE.is_locked, 1); ++tries) {
    OPSMITH_RELAX();
    if (tries > 100) opsmith_system_sched_yield();
  }
}

static void* opsmith_take_kept(int i) {
  void* const memory = OPSMITH_STATE.kept[i];
  OPSMITH_STATE.kept_bytes -= opsmith_size_of(memory);
  for (--OPSMITH_STATE.kept_count; i < OPSMITH_STATE.kept_count; ++i)
    OPSMITH_STATE.kept[i] = OPSMITH_STATE.kept[i + 1];
  return memory;
}

static void opsmith_release(void* memory) {
  const int64_t bytes = opsmith_size_of(memory);
  if (bytes < OPSMITH_SMALLEST_MAPPED) {
    opsmith_free_block(memory);
  } else if (bytes > OPSMITH_KEPT_BYTES) {
    opsmith_unmap_block(memory);
  } else {
    opsmith_lock_kept();
    while (OPSMITH_STATE.kept_count == OPSMITH_KEPT_BLOCKS ||
           OPSMITH_STATE.kept_bytes + bytes > OPSMITH_KEPT_BYTES)
      opsmith_unmap_block(opsmith_take_kept(0));
    OPSMITH_STATE.kept[OPSMITH_STATE.kept_count++] = memory;
    OPSMITH_STATE.kept_bytes += bytes;
    OPSMITH_STORE(OPSMITH_STATE.is_locked, 0);
  }
}

static void* opsmith_allocate(int64_t bytes) {
  if (bytes < OPSMITH_SMALLEST_MAPPED) return opsmith_new_block(bytes);
  void* memory = NULL;
  opsmith_lock_kept();
  for (int i = OPSMITH_STATE.kept_count - 1; i >= 0 && memory == NULL; --i) {
    const int64_t size = opsmith_size_of(OPSMITH_STATE.kept[i]);
    if (size >= bytes && size / 2 <= bytes) memory = opsmith_take_kept(i);
  }
  OPSMITH_STORE(OPSMITH_STATE.is_locked, 0);
  return memory != NULL ? memory : opsmith_map_block(bytes);
}

/* ---- Threads. src/runtime/thread_pool.cpp gives the reasons for this design. */

static int64_t opsmith_now(void) {
  long time[2];
  opsmith_system_clock_gettime(OPSMITH_CLOCK_MONOTONIC, time);
  return time[0] * 1000000000 + time[1];
}

static void opsmith_await_change(opsmith_signal* signal, uint32_t old) {
  const int64_t deadline = opsmith_now() + OPSMITH_SPIN_NANOSECONDS;
  while (OPSMITH_LOAD(signal->value) == old) {
    OPSMITH_RELAX();
    if (opsmith_now() < deadline) continue;
    OPSMITH_ADD(signal->sleepers, 1);
    opsmith_system_syscall(OPSMITH_FUTEX, &signal->value, OPSMITH_FUTEX_WAIT, old, NULL);
    OPSMITH_ADD(signal->sleepers, (uint32_t)-1);
  }
}

static void opsmith_wake(opsmith_signal* signal) {
  if (OPSMITH_LOAD(signal->sleepers) != 0)
    opsmith_system_syscall(OPSMITH_FUTEX, &signal->value, OPSMITH_FUTEX_WAKE, INT32_MAX);
}

static int opsmith_allowed_cpus(uint64_t* set) {
  int count = 0;
  if (opsmith_system_sched_getaffinity(opsmith_system_getpid(), OPSMITH_SET_WORDS * 8, set) != 0)
    return 1;
  for (int i = 0; i < OPSMITH_SET_WORDS * 64; ++i) count += (int)(set[i / 64] >> i % 64 & 1);
  return count;
}

static void opsmith_read_numbers(const char* path, long* first, long* second) {
  void* file = opsmith_system_fopen(path, "r");
  if (file == NULL) return;
  opsmith_system_fscanf(file, "%ld %ld", first, second);
  opsmith_system_fclose(file);
}

static int opsmith_choose_threads(void) {
  const char* setting = opsmith_system_getenv("OPSMITH_NUM_THREADS");
  const long asked = setting != NULL ? opsmith_system_strtol(setting, NULL, 10) : 0;
  if (asked > 0) return asked < OPSMITH_MOST_THREADS ? (int)asked : OPSMITH_MOST_THREADS;
  uint64_t set[OPSMITH_SET_WORDS];
  const int cpus = opsmith_allowed_cpus(set);
  long quota = 0, period = 0, unused;
  opsmith_read_numbers("/sys/fs/cgroup/cpu.max", &quota, &period);
  opsmith_read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &quota, &unused);
  opsmith_read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &period, &unused);
  const long limit = quota > 0 && period > 0 ? (quota + period - 1) / period : cpus;
  return limit < cpus ? (int)limit : cpus;
}

static void opsmith_work(int self) {
  for (int i = 0; i < OPSMITH_STATE.threads; ++i) {
    opsmith_share* share = &OPSMITH_STATE.shares[(self + i) % OPSMITH_STATE.threads];
    int64_t begin = OPSMITH_LOAD(share->next);
    while (begin < share->end && OPSMITH_LOAD(OPSMITH_STATE.status) == OPSMITH_OK) {
      const int64_t end = begin + (share->end - begin < 8 ? 1 : (share->end - begin) / 4);
      if (!__atomic_compare_exchange_n(&share->next, &begin, end, 1, __ATOMIC_RELAXED,
                                       __ATOMIC_RELAXED))
        continue;
      const int32_t status = OPSMITH_STATE.tasks(OPSMITH_STATE.closure, begin, end);
      if (status != OPSMITH_OK) OPSMITH_STORE(OPSMITH_STATE.status, status);
      begin = OPSMITH_LOAD(share->next);
    }
  }
}

static void* opsmith_serve(void* self) {
  for (uint32_t seen = 0;;) {
    opsmith_await_change(&OPSMITH_STATE.epoch, seen);
    seen = OPSMITH_LOAD(OPSMITH_STATE.epoch.value);
    const int taken = OPSMITH_LOAD(OPSMITH_STATE.callers_cpu);
    uint64_t set[OPSMITH_SET_WORDS];
    if (taken >= 0 && taken < OPSMITH_SET_WORDS * 64 && opsmith_system_sched_getcpu() == taken &&
        opsmith_allowed_cpus(set) >= OPSMITH_STATE.threads) {
      set[taken / 64] &= ~((uint64_t)1 << taken % 64);
      opsmith_system_sched_setaffinity(0, sizeof set, set);
    }
    if (seen % 2 == 0) continue;
    OPSMITH_ADD(OPSMITH_STATE.inside.value, 1);
    if (OPSMITH_LOAD(OPSMITH_STATE.epoch.value) == seen) opsmith_work((int)(intptr_t)self);
    if (OPSMITH_ADD(OPSMITH_STATE.inside.value, (uint32_t)-1) == 0)
      opsmith_wake(&OPSMITH_STATE.inside);
  }
  return NULL;
}

static void opsmith_start_workers(void) {
  opsmith_follow_forks();
  OPSMITH_STATE.threads = opsmith_choose_threads();
  uint64_t all[OPSMITH_SET_WORDS], before[OPSMITH_SET_WORDS];
  opsmith_system_sigfillset(all);
  opsmith_system_pthread_sigmask(OPSMITH_SIG_SETMASK, all, before);
  unsigned long thread;
  for (intptr_t i = 1; i < OPSMITH_STATE.threads; ++i)
    opsmith_system_pthread_create(&thread, NULL, opsmith_serve, (void*)i);
  opsmith_system_pthread_sigmask(OPSMITH_SIG_SETMASK, before, NULL);
}

static int32_t opsmith_parallel_for(opsmith_tasks tasks, void* closure, int64_t count) {
  if (count <= 1 || OPSMITH_SWAP(OPSMITH_STATE.is_busy, 1)) return tasks(closure, 0, count);
  OPSMITH_STORE(OPSMITH_STATE.callers_cpu, opsmith_system_sched_getcpu());
  if (OPSMITH_STATE.threads == 0) opsmith_start_workers();
  const int threads = OPSMITH_STATE.threads;
  if (threads == 1) {
    OPSMITH_STORE(OPSMITH_STATE.is_busy, 0);
    return tasks(closure, 0, count);
  }
  OPSMITH_STATE.tasks = tasks;
  OPSMITH_STATE.closure = closure;
  OPSMITH_STATE.status = OPSMITH_OK;
  for (int i = 0; i < threads; ++i) {
    OPSMITH_STATE.shares[i].next = count * i / threads;
    OPSMITH_STATE.shares[i].end = count * (i + 1) / threads;
  }
  OPSMITH_ADD(OPSMITH_STATE.epoch.value, 1);
  opsmith_wake(&OPSMITH_STATE.epoch);
  opsmith_work(0);
  OPSMITH_ADD(OPSMITH_STATE.epoch.value, 1);
  for (uint32_t inside; (inside = OPSMITH_LOAD(OPSMITH_STATE.inside.value)) != 0;)
    opsmith_await_change(&OPSMITH_STATE.inside, inside);
  const int32_t status = OPSMITH_STATE.status;
  OPSMITH_STORE(OPSMITH_STATE.is_busy, 0);
  return status;
}

#else /* On other systems a kernel has only the threads that it is lent. */

#define opsmith_allocate opsmith_new_block
#define opsmith_release opsmith_free_block

static int32_t opsmith_parallel_for(opsmith_tasks tasks, void* closure, int64_t count) {
  return tasks(closure, 0, count);
}

#endif

/* The checks after the first `own_checks` are conditions on the arguments. */
OPSMITH_ENTRY int32_t opsmith_run(opsmith_kernel kernel, const opsmith_slot* arguments,
                                  int32_t (*lent)(opsmith_tasks, void*, int64_t),
                                  int64_t own_checks) {
  const opsmith_runtime runtime = {lent != NULL ? lent : opsmith_parallel_for, opsmith_allocate,
                                   opsmith_release, opsmith_maths};
  opsmith_fault fault = {0, 0, 0};
  const int32_t status = kernel(&runtime, arguments, &fault);
  return fault.site > own_checks ? OPSMITH_BAD_ARGUMENT : status;
}
