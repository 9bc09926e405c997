// A running block, and how its threads wait for each other.
//
// One host thread runs one block at a time. The runtime links the lanes of one warp that can go on into a batch. A
// thread that waits or ends passes straight to the next in the batch, and the last asks the runtime for another.
#pragma once
#include <torchport_cuda/fiber.h>

namespace torchport_cuda {

constexpr unsigned kLanes = 32, kAllLanes = ~0u, kMostThreads = 1024;
constexpr size_t kMostSharedBytes = 227 << 10;

struct Index {
  unsigned x, y, z;
};

struct Block;

// Each field but `sent` is a set of lanes.
struct Warp {
  unsigned at_barrier, paused;
  unsigned with_all, with_some;  // in a warp operation, by whether its mask is full
  unsigned converging;           // waiting for whichever lanes reach the same place, which they have sent
  uint64_t sent[kLanes];
};

struct alignas(64) Thread {
  Context context;  // comes first, so that a fiber can find its thread
  Thread* next;     // in the batch
  Warp* warp;
  Index index;
  unsigned rank, lane_bit;
  unsigned mask;  // of `with_some`
};

struct Block {
  Thread* running;
  Thread* plain_until;  // until a thread waits, the block is one plain loop up to this thread
  Index* thread_index;  // the extension's `threadIdx`
  void* fiber_entry;
  Thread* (*next_batch)(Block&);
  const Launch* launch;
  Index index;
  unsigned size;
  bool is_trial;  // its effects will be undone

  unsigned present;  // the lanes that met in the last warp operation, and what each sent
  uint64_t received[kLanes];
  bool first_of_warp, first_of_block;  // set until the first thread has left a warp operation, or a barrier
  unsigned votes, tally;               // of the coming barrier, and of the last

  unsigned spins;
  Site spinning_at;
  bool read_the_clock;

  // By rank.
  void* stack_tops[kMostThreads];
  void* offered[kMostThreads];   // a thread's part in an operation of the whole block
  uint64_t calls[kMostThreads];  // see active_lanes.h
};

enum class Atomics { locked, plain, traced };

// An extension's thread-local variables.
struct Builtins {
  Block** block;
  Index *thread_index, *block_index, *block_size, *grid_size;
};

struct Launch {
  const char* name;
  Site site;
  Index grid, block;
  const void* arguments;
  size_t argument_bytes;
  void (*run_threads)();
  Builtins (*builtins)();
  Atomics* atomics;
};

inline constinit thread_local Block* current_block = nullptr;  // null in host code

// It cannot change during a call of kernel code. Saying so saves most lookups of the thread-local variable.
__attribute__((const, noinline)) inline Block* running_block() { return current_block; }

TORCHPORT_CUDA_INLINE Block& this_block() {
  Block* block = running_block();
  if (!block) [[unlikely]]
    refuse("a barrier or a warp operation outside a kernel", {});
  return *block;
}

// Goes on to the thread after `thread`, until `keeper` is due. Each thread notes for itself that it runs again, so the
// compiler can keep it in a register from one wait to the next. Otherwise every switch waits for four loads in a row.
TORCHPORT_CUDA_INLINE Thread& pass_on(Block& block, Thread& thread, Thread& keeper) {
  block.plain_until = nullptr;
  Thread* next = thread.next;
  if (!next) [[unlikely]]
    next = block.next_batch(block);
  __builtin_prefetch(next[1].context.stack);  // the stacks of a large block do not fit in the first cache
  *block.thread_index = Index(next->index);
  return *(block.running = reinterpret_cast<Thread*>(switch_context(&keeper.context, &next->context)));
}

// Runs other threads until the runtime takes this one out of the set `waiting`.
TORCHPORT_CUDA_INLINE void wait_in(Block& block, Thread& thread, unsigned Warp::* waiting) {
  thread.warp->*waiting |= thread.lane_bit;
  pass_on(block, thread, thread);
}

// Returns how many threads voted.
TORCHPORT_CUDA_INLINE unsigned barrier(bool vote = false) {
  Block& block = this_block();
  Thread& thread = *block.running;
  block.votes += vote;
  wait_in(block, thread, &Warp::at_barrier);
  return block.tally;
}

// Waits for the lanes of `mask`, and returns the caller's. Their values are then in `received`.
TORCHPORT_CUDA_INLINE unsigned exchange(Block& block, unsigned mask, uint64_t value) {
  Thread& thread = *block.running;
  Warp& warp = *thread.warp;
  const unsigned lane = thread.rank % kLanes;
  (mask == kAllLanes ? warp.with_all : warp.with_some) |= thread.lane_bit;
  warp.sent[lane] = value;
  if (mask != kAllLanes) thread.mask = mask;
  return pass_on(block, thread, thread).rank % kLanes;
}

// Lets every other thread of the block run until it waits too.
TORCHPORT_CUDA_INLINE void let_others_catch_up() {
  if (Block* block = running_block()) wait_in(*block, *block->running, &Warp::paused);
}

// For each round of a loop that may be waiting for another thread.
inline void spin(Site site = Site::here()) {
  Block* block = current_block;
  asm volatile("" ::: "memory");
  if (!block || ++block->spins % 256) return;
  block->spinning_at = site;
  wait_in(*block, *block->running, &Warp::paused);
}

inline unsigned thread_rank() { return this_block().running->rank; }
inline unsigned lane() { return thread_rank() % kLanes; }

// The values that the threads of a collective operation brought, by lane or by rank.
template <class T>
struct WarpValues {
  const Block& block;
  bool has(unsigned lane) const { return lane < kLanes && block.present >> lane & 1; }
  T& operator[](unsigned lane) const { return *reinterpret_cast<T*>(block.received[lane]); }
};

template <class T>
struct BlockValues {
  const Block& block;
  bool has(unsigned rank) const { return rank < block.size && block.offered[rank]; }
  T& operator[](unsigned rank) const { return *static_cast<T*>(block.offered[rank]); }
};

// In these, the first thread to go on works for all while the others still wait. So each thread waits only once.
template <class T, class Work>
TORCHPORT_CUDA_INLINE void warp_collective(unsigned mask, T& value, Work work) {
  Block& block = this_block();
  exchange(block, mask, reinterpret_cast<uint64_t>(&value));
  if (!block.first_of_warp) return;
  block.first_of_warp = false;
  work(WarpValues<T>{block});
}

template <class T, class Work>
TORCHPORT_CUDA_INLINE void block_collective(T& value, Work work) {
  Block& block = this_block();
  Thread& thread = *block.running;
  block.offered[thread.rank] = &value;
  wait_in(block, thread, &Warp::at_barrier);
  if (!block.first_of_block) return;
  block.first_of_block = false;
  work(BlockValues<T>{block});
  for (unsigned rank = 0; rank < block.size; rank++) block.offered[rank] = nullptr;
}

}  // namespace torchport_cuda
