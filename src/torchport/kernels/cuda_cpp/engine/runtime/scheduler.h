// Runs one block on one host thread, and decides which of its threads go on next.
#pragma once
#include <sys/mman.h>
#include <torchport_cuda/block.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <utility>

namespace torchport_cuda {

using Clock = std::chrono::steady_clock;
inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

[[noreturn]] void leave_kernel(Fault fault, const char* what, Site site = {});

// A stack for each thread of a block. Only the pages that are touched take memory.
class Stacks {
 public:
  ~Stacks() {
    for (unsigned rank = 0; rank < count_; rank++) munmap(bottoms_[rank], kBytes);
    in_process_ -= count_;
  }

  void* top(unsigned rank) {
    while (count_ <= rank) add();
    return bottoms_[rank] + kBytes - 64 - rank % 51 * 320 - kReturnAddressBytes;  // staggered over the cache's sets
  }

  bool is_guard(const void* address) const {
    return std::any_of(bottoms_, bottoms_ + count_,
                       [&](char* bottom) { return size_t((char*)address - bottom) < kGuardBytes; });
  }

 private:
  // CUDA allows a thread 512 KB. An odd number of pages, of 4 or 16 KB, spreads the stacks over the sets of the TLB.
  static constexpr size_t kGuardBytes = 64 << 10, kBytes = (588 << 10) + kGuardBytes;
  static constexpr int kMostGuards = 16384;  // each takes two of the 65,530 mappings that Linux allows a process

  void add() {
    void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) leave_kernel(Fault::crash, "found no memory for its threads' stacks. Free some memory");
    if (in_process_++ < kMostGuards || count_ == 0) mprotect(memory, kGuardBytes, PROT_NONE);
#ifdef MADV_NOHUGEPAGE
    else madvise(memory, kBytes, MADV_NOHUGEPAGE);
#endif
    bottoms_[count_++] = static_cast<char*>(memory);
  }

  static inline std::atomic<int> in_process_;
  char* bottoms_[kMostThreads];
  unsigned count_ = 0;
};

// A block runs in passes over its warps. In a pass, each warp runs until all of its lanes have ended, paused or
// reached the barrier. The next pass is for the paused threads if there are any, and otherwise lifts the barrier.
class Scheduler : public Block {
 public:
  Stacks stacks;
  std::atomic<unsigned> batches = 0;  // a sign of life

  void prepare(const Launch& request, void (*entry)(Context*, Context*), bool reversed, double spin_seconds) {
    launch = &request, fiber_entry = (void*)entry;
    next_batch = [](Block& block) { return static_cast<Scheduler&>(block).choose_batch(); };
    size = request.block.x * request.block.y * request.block.z;
    warp_count_ = (size + kLanes - 1) / kLanes, reversed_ = reversed, spin_seconds_ = spin_seconds;
    votes = 0, spinning_at = {}, read_the_clock = false;
    unsigned rank = 0;
    for (unsigned z = 0; z < request.block.z; z++)
      for (unsigned y = 0; y < request.block.y; y++)
        for (unsigned x = 0; x < request.block.x; x++, rank++) {
          stack_tops[rank] = stacks.top(rank), offered[rank] = nullptr, calls[rank] = 0;
          const Context fresh{stack_tops[rank], fiber_entry, nullptr};
          threads_[rank] = {fresh, nullptr, &warps_[rank / kLanes], {x, y, z}, rank, 1u << rank % kLanes, 0};
        }
    for (unsigned warp = 0; warp < warp_count_; warp++) warps_[warp] = {}, linked_[warp] = 0;
  }

  void run_block() {
    for (unsigned warp = 0; warp < warp_count_; warp++) due_[warp] = kAllLanes;
    if (size % kLanes) due_[warp_count_ - 1] = (1u << size % kLanes) - 1;
    position_ = 0, spins = 0, is_spinning_ = false, is_plain_ = !reversed_;
    if (is_plain_)
      for (unsigned warp = 0; warp < warp_count_; warp++) link(warp, due_[warp]);
    plain_until = is_plain_ ? threads_ + size - 1 : nullptr;
    Thread* first = is_plain_ ? threads_ : choose_batch();
    *thread_index = first->index;
    switch_context(&home_.context, &first->context);
  }

 private:
  Thread* choose_batch() {
    batches.store(batches.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    if (std::exchange(is_plain_, false)) {  // the plain loop went through the warps up to here
      position_ = running->rank / kLanes;
      std::fill_n(due_, position_ + 1, 0);
    }
    do {
      for (; position_ < warp_count_; position_++) {
        const unsigned warp = reversed_ ? warp_count_ - 1 - position_ : position_;
        if (unsigned lanes = std::exchange(due_[warp], 0)) return link(warp, lanes);
        if (unsigned lanes = finish_warp_operation(warp)) return link(warp, lanes);
      }
    } while (start_pass());
    return &home_;
  }

  // Returns the lanes that have met, if any.
  unsigned finish_warp_operation(unsigned index) {
    Warp& warp = warps_[index];
    if (!(warp.with_all | warp.with_some | warp.converging)) return 0;
    const unsigned met = take_meeting(warp, threads_ + index * kLanes);
    if (!met) return 0;
    memcpy(received, warp.sent, sizeof received);
    for (unsigned absent = ~met; absent; absent &= absent - 1) received[std::countr_zero(absent)] = 0;
    first_of_warp = true;
    return present = met;
  }

  // Lanes that have ended or are at the barrier are not waited for.
  static unsigned take_meeting(Warp& warp, const Thread* lanes) {
    const auto those_of = [](unsigned set, auto is_wanted) {
      unsigned wanted = 0;
      for (; set; set &= set - 1)
        if (is_wanted(std::countr_zero(set))) wanted |= set & -set;
      return wanted;
    };
    const unsigned waiting = warp.with_all | warp.with_some | warp.converging | warp.paused;
    for (unsigned left = warp.with_some; left;) {  // first, as these may be on their way to the converging lanes
      const unsigned mask = lanes[std::countr_zero(left)].mask;
      const unsigned met = those_of(left, [&](int lane) { return lanes[lane].mask == mask; });
      if (!(mask & ~met & waiting)) return warp.with_some &= ~met, met;
      left &= ~met;
    }
    if (warp.converging) {
      uint64_t place = ~uint64_t(0);
      for (unsigned set = warp.converging; set; set &= set - 1)
        place = std::min(place, warp.sent[std::countr_zero(set)]);
      const unsigned met = those_of(warp.converging, [&](int lane) { return warp.sent[lane] == place; });
      return warp.converging &= ~met, met;
    }
    if (warp.paused) return 0;
    if (warp.with_some)
      leave_kernel(Fault::spin, "has lanes that wait for each other under different masks. Correct the masks");
    return std::exchange(warp.with_all, 0);
  }

  bool start_pass() {
    unsigned paused = 0, at_barrier = 0;
    for (unsigned warp = 0; warp < warp_count_; warp++)
      paused |= warps_[warp].paused, at_barrier |= warps_[warp].at_barrier;
    if (!paused && !at_barrier) return false;
    limit_spinning();
    if (!paused) tally = std::exchange(votes, 0), first_of_block = true;
    for (unsigned warp = 0; warp < warp_count_; warp++)
      due_[warp] = std::exchange(paused ? warps_[warp].paused : warps_[warp].at_barrier, 0);
    position_ = 0;
    return true;
  }

  void limit_spinning() {
    const Site site = std::exchange(spinning_at, {});
    if (site.file && !is_spinning_) spinning_since_ = Clock::now();
    is_spinning_ = site.file;
    if (is_spinning_ && seconds_since(spinning_since_) > spin_seconds_)
      leave_kernel(Fault::spin,
                   "waits in a loop for something that does not happen. Only a few blocks run at a time on a CPU, so a "
                   "block cannot wait for a later one. Split the kernel into two launches",
                   site);
  }

  Thread* link(unsigned warp, unsigned set) {
    Thread* lanes = threads_ + warp * kLanes;
    const auto first_of = [&](unsigned rest) { return reversed_ ? std::bit_width(rest) - 1 : std::countr_zero(rest); };
    if (std::exchange(linked_[warp], set) != set)
      for (unsigned rest = set; rest;) {
        Thread& thread = lanes[first_of(rest)];
        rest &= ~thread.lane_bit;
        thread.next = rest ? lanes + first_of(rest) : nullptr;
      }
    return lanes + first_of(set);
  }

  Thread threads_[kMostThreads + 2] = {};  // `pass_on` looks one ahead
  Thread& home_ = threads_[kMostThreads];
  Warp warps_[kMostThreads / kLanes];
  unsigned due_[kMostThreads / kLanes];     // the lanes that this pass has yet to run
  unsigned linked_[kMostThreads / kLanes];  // the lanes of each warp's last batch
  unsigned warp_count_, position_;
  bool reversed_, is_spinning_, is_plain_;
  double spin_seconds_;
  Clock::time_point spinning_since_;
};

}  // namespace torchport_cuda
