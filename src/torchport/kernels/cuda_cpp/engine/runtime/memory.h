// The memory that a launch can reach, and a copy of it to go back to.
#pragma once
#include <sys/mman.h>
#include <torchport_cuda/block.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#ifndef __APPLE__
#include <link.h>
#endif

namespace torchport_cuda {

struct Span {
  char *start, *end;
  size_t size() const { return end - start; }
};

using Regions = std::multimap<char*, size_t>;

// The variables of the library that holds `code`, among which are its `__device__` ones.
#ifdef __APPLE__
extern "C" uint8_t* getsegmentdata(const struct mach_header_64*, const char* name, unsigned long* size);

inline std::vector<Span> variables_of_library(const void* code) {
  Dl_info library;
  unsigned long size = 0;
  char* start = dladdr(code, &library)
                    ? (char*)getsegmentdata((const mach_header_64*)library.dli_fbase, "__DATA", &size)
                    : nullptr;
  return {{start, start + size}};
}
#else
inline std::vector<Span> variables_of_library(const void* code) {
  struct Search {
    const char* code;
    std::vector<Span> found;
  } search{static_cast<const char*>(code), {}};
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* data) {
        Search& search = *static_cast<Search*>(data);
        bool holds_code = false;
        search.found.clear();
        for (int i = 0; i < library->dlpi_phnum; i++) {
          const auto& segment = library->dlpi_phdr[i];
          if (segment.p_type != PT_LOAD) continue;
          char* start = reinterpret_cast<char*>(library->dlpi_addr + segment.p_vaddr);
          holds_code |= size_t(search.code - start) < segment.p_memsz;
          if (segment.p_flags & PF_W) search.found.push_back({start, start + segment.p_memsz});
        }
        return int(holds_code);
      },
      &search);
  return search.found;
}
#endif

// Whether a word of a kernel's arguments may point to data. Code and constants of libraries do not count.
inline bool may_be_data(char* address) {
  const uintptr_t page = getpagesize();
  Dl_info library;
  return msync((void*)(uintptr_t(address) & -page), page, MS_ASYNC) == 0 && !dladdr(address, &library);
}

template <class Visit>
void for_each_word(Span span, Visit visit) {
  for (char* at = span.start + -uintptr_t(span.start) % 8; at + 8 <= span.end; at += 8)
    visit(*reinterpret_cast<char**>(at));
}

inline std::vector<Span> without_overlaps(const Regions& regions) {
  std::vector<Span> spans;
  for (const auto& [start, size] : regions) {
    if (spans.empty() || start >= spans.back().end) spans.push_back({start, start + size});
    else spans.back().end = std::max(spans.back().end, start + size);
  }
  return spans;
}

// Follows every word that looks like a pointer, as a conservative garbage collector does. Returns nothing if an
// argument points to memory of unknown extent.
inline std::optional<std::vector<Span>> reachable_memory(const Launch& launch, const Regions& regions) {
  constexpr size_t kLargestTableOfPointers = 4 << 20;
  const std::vector<Span> known = without_overlaps(regions);
  std::vector<bool> is_reached(known.size());
  std::vector<Span> reached = variables_of_library((void*)launch.run_threads);
  const size_t variable_spans = reached.size();
  const auto follow = [&](char* address) {
    bool is_known = false;
    // A pointer to the end of one region may also be the start of the next.
    auto span = std::partition_point(known.begin(), known.end(), [&](Span each) { return each.end < address; });
    for (; span != known.end() && span->start <= address; ++span, is_known = true)
      if (!is_reached[span - known.begin()]) is_reached[span - known.begin()] = true, reached.push_back(*span);
    return is_known;
  };

  bool is_complete = true;
  char* arguments = (char*)launch.arguments;
  for_each_word({arguments, arguments + launch.argument_bytes},
                [&](char* word) { is_complete &= follow(word) || !may_be_data(word); });
  if (!is_complete) return std::nullopt;
  for (size_t i = 0; i < reached.size(); i++)
    if (i < variable_spans || reached[i].size() <= kLargestTableOfPointers) for_each_word(reached[i], follow);
  return reached;
}

class Snapshot {
 public:
  using Changes = std::map<const char*, size_t>;  // a hash of each piece that was changed

  explicit Snapshot(std::vector<Span> spans) : spans_(std::move(spans)) {
    for (Span span : spans_) copies_.emplace_back(span.start, span.end);
  }

  // Writes only what has changed, as some of the memory may be read-only.
  Changes restore() const {
    constexpr size_t kPiece = 4096;  // aligned, so that none spans two pages
    Changes changes;
    for (size_t i = 0; i < spans_.size(); i++)
      for (char *piece = spans_[i].start, *end; piece < spans_[i].end; piece = end) {
        end = std::min(spans_[i].end, piece + kPiece - uintptr_t(piece) % kPiece);
        const char* saved = copies_[i].data() + (piece - spans_[i].start);
        if (memcmp(piece, saved, end - piece) == 0) continue;
        changes[piece] = std::hash<std::string_view>()({piece, size_t(end - piece)});
        memcpy(piece, saved, end - piece);
      }
    return changes;
  }

 private:
  std::vector<Span> spans_;
  std::vector<std::vector<char>> copies_;
};

}  // namespace torchport_cuda
