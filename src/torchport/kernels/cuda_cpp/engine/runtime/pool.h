// Host threads that help with a launch. It is our own because Apple's compiler has no OpenMP.
#pragma once
#include <condition_variable>
#include <functional>
#include <mutex>
#include <system_error>
#include <thread>

namespace torchport_cuda {

// Never destroyed, as its threads never end.
class Pool {
 public:
  // Runs `work` here, and on each of up to `helpers` other threads that wakes before it has returned here.
  void share(int helpers, const std::function<void()>& work) {
    {
      std::lock_guard lock(mutex_);
      grow_to(helpers);
      work_ = &work, openings_ = helpers, round_++;
    }
    offered_.notify_all();
    work();
    std::unique_lock lock(mutex_);
    openings_ = 0;
    finished_.wait(lock, [&] { return busy_ == 0; });
  }

 private:
  void grow_to(int count) {
    try {
      for (; threads_ < count; threads_++) std::thread([this] { help(); }).detach();
    } catch (const std::system_error&) {  // fewer threads give the same result
    }
  }

  void help() {
    std::unique_lock lock(mutex_);
    for (uint64_t last_round = 0;;) {
      offered_.wait(lock, [&] { return openings_ > 0 && round_ != last_round; });
      last_round = round_, openings_--, busy_++;
      lock.unlock();
      (*work_)();
      lock.lock();
      if (--busy_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable offered_, finished_;
  const std::function<void()>* work_ = nullptr;
  uint64_t round_ = 0;
  int threads_ = 0, openings_ = 0, busy_ = 0;
};

}  // namespace torchport_cuda
