// The wording of failures, and of verdicts for the summary.
#pragma once
#include <string>

#include "order_check.h"

namespace torchport_cuda {

inline std::string text_of(Site site) { return std::string(site.file) + ":" + std::to_string(site.line); }

inline std::string text_of(Index index) {
  return "(" + std::to_string(index.x) + ", " + std::to_string(index.y) + ", " + std::to_string(index.z) + ")";
}

inline const char* name_of(Fault fault) {
  constexpr const char* names[] = {"refused", "race", "crash", "spin", "assert"};
  return names[int(fault)];
}

inline const char* remark_on(Verdict verdict) {
  switch (verdict) {
    case Verdict::same:
    case Verdict::wrote_nothing: return "";
    case Verdict::race: return "its result depends on the order of its threads";
    case Verdict::decided_by_atomics: return "its result depends on the order of its atomics";
    case Verdict::unknown_memory: return "thread order not checked: unknown memory";
    case Verdict::too_large: return "thread order not checked: too large";
    case Verdict::waits: return "thread order not checked: it waits in a loop";
    case Verdict::reads_the_clock: return "thread order not checked: it reads the clock";
    case Verdict::fails: return "thread order not checked: it failed";
  }
  return "";
}

// A kernel is checked once for each instance and block size, and its row has room for one remark.
inline int weight_of(Verdict verdict) {
  return verdict == Verdict::race ? 3 : verdict == Verdict::decided_by_atomics ? 2 : *remark_on(verdict) ? 1 : 0;
}

inline std::string subject_of(const Launch* launch) {
  if (!launch) return "torchport: a CUDA extension";
  return std::string("torchport: the CUDA kernel ") + launch->name + " (" + text_of(launch->site) + ")";
}

// For a crash or a spin, `what` is a sentence about the kernel and then the next step. `launch` is null in host code.
inline std::string describe(const Launch* launch, Fault fault, const std::string& what, Site site) {
  const std::string subject = subject_of(launch), at = site.file ? " at " + text_of(site) : "";
  if (fault == Fault::refused)
    return subject + " reached " + what + at +
           ", which cannot run on a CPU. Turn off the option that selects this code, or write that step with torch "
           "operations.";
  if (fault == Fault::assertion)
    return subject + " failed the assertion `" + what + "`" + at + ". Check its arguments.";
  return subject + (at.empty() ? "" : "," + at + ",") + " " + what + ".";
}

inline std::string describe(const Launch& launch, const Failure& failure) {
  const std::string message = describe(&launch, failure.fault, failure.what, failure.site);
  if (failure.fault == Fault::refused) return message;
  return message + " This was thread " + text_of(failure.thread) + " of block " + text_of(failure.block) + ".";
}

inline std::string describe_race(const Launch& launch) {
  return subject_of(&launch) +
         " has a race: its result depends on the order of its threads, so it may differ from a GPU's. Look for a "
         "missing __syncthreads() or __syncwarp(), shared memory that is read before it is written, or threads that "
         "write to one place. If any order's result will do, set TORCHPORT_ALLOW_RACES=" +
         launch.name + ".";
}

}  // namespace torchport_cuda
