#include "pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ctime>

namespace trainshed {
namespace {

constexpr int kMostThreads = 64;
constexpr long kWorkPerThread = 100'000;  // a few microseconds, which is what sharing costs
constexpr long kPatienceNs = 200'000;     // longer than most gaps between a step's kernels

// Both flush what is under 2^-126 to zero, as XLA does. See docs/design/kernels.md for the edge.
#ifdef __aarch64__
constexpr unsigned kNearestAndFlushToZero = 1U << 24U;
unsigned float_mode() { return static_cast<unsigned>(__builtin_arm_rsr64("fpcr")); }
void set_float_mode(unsigned mode) { __builtin_arm_wsr64("fpcr", mode); }
void pause_briefly() { asm volatile("isb"); }  // most cores take `yield` for a no-op
#else
constexpr unsigned kNearestAndFlushToZero = 0x9FC0;
unsigned float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(unsigned mode) { __builtin_ia32_ldmxcsr(mode); }
void pause_briefly() { __builtin_ia32_pause(); }
#endif

enum State : int { kIdle, kAsleep, kOffered, kWorking };  // NOLINT(*-enum-size): a futex is an int

// Each thread starts on its own share, which keeps the same rows in the same cache from one kernel
// to the next. It then takes from the others, so nobody waits for a thread that has no core.
struct alignas(64) Seat {
  std::atomic<State> state;
  std::atomic<long> next;
  long end;
};

struct Job {
  void (*run)(const void*, long);
  const void* task;
  long threads;
};

std::atomic<int> allowed = 1;
std::atomic<bool> busy;  // guards all that follows
std::array<Seat, kMostThreads> seats;
Job job;
long started = 1;  // seat 0 is the caller's

long now_ns() {
  timespec time{};
  (void)clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// Offers the core now and then to whoever else can use it: the batches' thread, or another run.
void relax(long spins) {
  pause_briefly();
  if (spins % 64 == 63) sched_yield();
}

void work(long own) {
  for (long n = 0; n < job.threads; n++) {
    Seat& seat = seats[(own + n) % job.threads];
    for (long task = seat.next++; task < seat.end; task = seat.next++) job.run(job.task, task);
  }
}

bool change(Seat& seat, State from, State to) {
  return seat.state.load() == from && seat.state.compare_exchange_strong(from, to);
}

void await_offer(Seat& seat) {
  long deadline = now_ns() + kPatienceNs;
  for (long spins = 0; !change(seat, kOffered, kWorking); spins++) {
    relax(spins);
    if (now_ns() > deadline && change(seat, kIdle, kAsleep)) {
      while (seat.state == kAsleep) {
        syscall(SYS_futex, &seat.state, FUTEX_WAIT_PRIVATE, kAsleep, nullptr);
      }
      deadline = now_ns() + kPatienceNs;
    }
  }
}

void* help(void* own) {
  Seat& seat = *static_cast<Seat*>(own);
  const FloatMode mode;
  pthread_setname_np(pthread_self(), "kernels");
  while (true) {
    await_offer(seat);
    work(&seat - seats.data());
    seat.state = kIdle;
  }
}

// How many there are, which a limit on processes may keep under `wanted`.
long start_threads(long wanted) {
  pthread_t thread = 0;
  while (started < wanted && pthread_create(&thread, nullptr, help, &seats[started]) == 0)
    started++;
  return std::min(started, wanted);
}

}  // namespace

void set_threads(int count) { allowed = std::clamp(count, 1, kMostThreads); }

long threads_for(long work) { return std::clamp<long>(work / kWorkPerThread, 1, allowed); }

void run_tasks(long count, long threads, void (*run)(const void*, long), const void* task) {
  // XLA may run two kernels at once, and a task may have tasks. The later one works alone.
  if (threads <= 1 || busy.exchange(true)) {
    for (long n = 0; n < count; n++) run(task, n);
    return;
  }
  threads = start_threads(threads);
  job = {run, task, threads};
  for (long n = 0; n < threads; n++) {
    seats[n].next = count * n / threads;
    seats[n].end = count * (n + 1) / threads;
  }
  for (long n = 1; n < threads; n++) {
    if (seats[n].state.exchange(kOffered) == kAsleep) {
      syscall(SYS_futex, &seats[n].state, FUTEX_WAKE_PRIVATE, 1);
    }
  }
  work(0);
  for (long n = 1; n < threads; n++) {
    if (change(seats[n], kOffered, kIdle)) continue;  // it came too late to help
    for (long spins = 0; seats[n].state == kWorking; spins++) relax(spins);
  }
  busy = false;
}

FloatMode::FloatMode() : before_(float_mode()) { set_float_mode(kNearestAndFlushToZero); }
FloatMode::~FloatMode() { set_float_mode(before_); }

void* allocate(long bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, 64, std::max(bytes, 1L)) != 0) {
    // A task has nobody to report to. Checkpoints survive this as they survive any kill.
    (void)std::fputs("error: Out of memory. Use more --shards or a smaller model.\n", stderr);
    _exit(1);
  }
  return memory;
}

void release(void* memory) { std::free(memory); }

}  // namespace trainshed
