// The non-blocking copies that have not happened yet. Each happens as late as Metal would be allowed to do it.
#pragma once
#include <atomic>
#include <mutex>
#include <vector>

#include "crossing.h"
#include "threads.h"

namespace sim {

class PendingCopies {
 public:
  // Both are host tensors. An upload reads `source` when it happens; a download is given a snapshot.
  void add(const at::Tensor& target, const at::Tensor& source, bool is_upload) {
    if (count_ >= kMostPending) finish();
    Copy copy{dense_like(target, target.storage(), kHostKeys), dense_like(source, source.storage(), kHostKeys)};
    std::lock_guard lock(mutex_);
    copies_.push_back(std::move(copy));
    count_ = copies_.size();
    if (is_upload) up_to_last_upload_ = copies_.size();
  }

  bool empty() const { return !count_; }
  // For a kernel, which may read what was uploaded.
  void finish_uploads() {
    if (up_to_last_upload_) run(up_to_last_upload_);
  }
  void finish() {
    if (count_) run(count_);
  }

 private:
  struct Copy {
    at::Tensor target, source;
  };
  static constexpr size_t kMostPending = 1024;
  std::mutex mutex_;
  std::vector<Copy> copies_;
  std::atomic<size_t> count_ = 0, up_to_last_upload_ = 0;

  void run(const std::atomic<size_t>& how_many) {
    std::vector<Copy> due;
    {  // not held while copying or freeing, either of which may wait for Python's lock
      std::lock_guard lock(mutex_);
      const auto end = copies_.begin() + how_many;
      due.assign(std::make_move_iterator(copies_.begin()), std::make_move_iterator(end));
      copies_.erase(copies_.begin(), end);
      count_ = copies_.size(), up_to_last_upload_ = 0;
    }
    c10::impl::ForceDispatchKeyGuard unseen(
        c10::DispatchKeySet(), c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView);
    for (const Copy& copy : due) copy.target.copy_(copy.source);
  }
};
inline auto& pending_copies = *new PendingCopies();

inline void wait_for_device() {
  Encoding encoding;
  pending_copies.finish();
}

}  // namespace sim
