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
  unsigned converging;           // waiting for whichever lanes reach the same line
  uint64_t sent[kLanes];
};

struct Thread {
  Context context;  // comes first, so that a new fiber can find its thread
  Block* block;
  Thread* next;  // in the batch
  Warp* warp;
  Index index;
  unsigned rank, lane_bit;
  unsigned meeting;  // the mask of `with_some`, or the line of `converging`
  void* stack_top;
  void* offered;  // its part in an operation of the whole block
};

struct Block {
  Thread* running;
  Thread* plain_until;  // until a thread waits, the block is one plain loop up to this thread
  Index* thread_index;  // the extension's `threadIdx`
  void* fiber_entry;
  Thread* (*next_batch)(Block&);
  Thread* threads;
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
  void (*run_threads)(Block&);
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

TORCHPORT_CUDA_INLINE Thread* successor(Block& block, Thread& thread) {
  block.plain_until = nullptr;
  Thread* next = thread.next;
  if (!next) [[unlikely]]
    next = block.next_batch(block);
  return block.running = next;
}

// Runs other threads until the runtime takes this one out of the set `waiting`.
TORCHPORT_CUDA_INLINE void wait_in(Block& block, unsigned Warp::* waiting) {
  Thread& thread = *block.running;
  thread.warp->*waiting |= thread.lane_bit;
  Thread* next = successor(block, thread);
  *block.thread_index = next->index;
  switch_context(&thread.context, &next->context);
}

// Returns how many threads voted.
TORCHPORT_CUDA_INLINE unsigned barrier(bool vote = false) {
  Block& block = this_block();
  block.votes += vote;
  wait_in(block, &Warp::at_barrier);
  return block.tally;
}

// Waits for the lanes of `mask`. Their values are then in `received`.
TORCHPORT_CUDA_INLINE void exchange(Block& block, unsigned mask, uint64_t value) {
  Thread& thread = *block.running;
  thread.warp->sent[thread.rank % kLanes] = value;
  if (mask != kAllLanes) thread.meeting = mask;
  wait_in(block, mask == kAllLanes ? &Warp::with_all : &Warp::with_some);
}

// Returns the lanes that reached this line together. Earlier lines go first, as they would on a GPU.
inline unsigned converge(int line = __builtin_LINE()) {
  Block* block = current_block;
  if (!block) return 1;
  block->running->meeting = line;
  wait_in(*block, &Warp::converging);
  return block->present;
}

// Lets every other thread of the block run until it waits too.
TORCHPORT_CUDA_INLINE void let_others_catch_up() {
  if (Block* block = running_block()) wait_in(*block, &Warp::paused);
}

// For each round of a loop that may be waiting for another thread.
inline void spin(Site site = Site::here()) {
  Block* block = current_block;
  asm volatile("" ::: "memory");
  if (!block || ++block->spins % 256) return;
  block->spinning_at = site;
  wait_in(*block, &Warp::paused);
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
  bool has(unsigned rank) const { return rank < block.size && block.threads[rank].offered; }
  T& operator[](unsigned rank) const { return *static_cast<T*>(block.threads[rank].offered); }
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
  block.running->offered = &value;
  wait_in(block, &Warp::at_barrier);
  if (!block.first_of_block) return;
  block.first_of_block = false;
  work(BlockValues<T>{block});
  for (unsigned rank = 0; rank < block.size; rank++) block.threads[rank].offered = nullptr;
}

}  // namespace torchport_cuda
