// Which lanes of a warp are at the same place, as __activemask and its relatives ask.
//
// A place is a line and the calls that led to it: lanes that call one function from two branches do not meet in it.
#pragma once
#include <torchport_cuda/block.h>

#if __has_builtin(__builtin_COLUMN)
#define TORCHPORT_CUDA_COLUMN __builtin_COLUMN()
#else
#include <source_location>
#define TORCHPORT_CUDA_COLUMN std::source_location::current().column()
#endif

namespace torchport_cuda {

// A place has three fields, outermost first, so that places sort as in the source. Deeper calls share the last.
constexpr uint64_t place_within(uint64_t calls, unsigned line, unsigned column) {
  constexpr int kBits = 21;
  constexpr uint64_t kField = (1 << kBits) - 1;
  const uint64_t here = (line * 32 + (column < 128 ? column / 4 : column % 32)) & kField;
  if (!calls) return here << 2 * kBits;
  if (!(calls >> kBits & kField)) return calls | here << kBits;
  return (calls & ~kField) | ((calls + here) & kField);
}

// Returns the lanes that reached this place together. Earlier places go first, as they would on a GPU.
inline unsigned converge(int line = __builtin_LINE(), unsigned column = 0) {
  Block* block = running_block();
  if (!block) return 1;
  Thread& thread = *block->running;
  thread.warp->sent[thread.rank % kLanes] = place_within(block->calls[thread.rank], line, column);
  wait_in(*block, thread, &Warp::converging);
  return block->present;
}

// Lanes that skip a branch in a loop wait at the end of the round. That is after all else on its line, but before the
// ends of the `depth` loops around it.
inline void end_round(unsigned depth, int line = __builtin_LINE()) { converge(line, 127 - 4 * (depth % 16)); }

// The rewriter gives a function that asks for the active lanes a last parameter of this type, and a local `Call`.
struct CalledFrom {
  unsigned line, column;
  explicit constexpr CalledFrom(unsigned line, unsigned column) : line(line), column(column) {}
  static constexpr CalledFrom here(unsigned line = __builtin_LINE(), unsigned column = TORCHPORT_CUDA_COLUMN) {
    return CalledFrom(line, column);
  }
};

class Call {
 public:
  explicit Call(CalledFrom caller) {
    Block* block = running_block();
    if (!block) return;
    calls_ = &block->calls[block->running->rank], outer_ = *calls_;
    *calls_ = place_within(outer_, caller.line, caller.column);
  }
  ~Call() {
    if (calls_) *calls_ = outer_;
  }

 private:
  uint64_t *calls_ = nullptr, outer_ = 0;
};

}  // namespace torchport_cuda
