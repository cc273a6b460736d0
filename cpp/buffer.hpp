// Uninitialised scratch memory on cache-line boundaries.
#pragma once

#include <memory>
#include <new>

#include "simd.hpp"

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace hingemix {

constexpr Index round_up(Index count, Index multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

template <class T>
class Buffer {
 public:
  explicit Buffer(Index count = 0)
      : data_(static_cast<T*>(::operator new(count * sizeof(T), kAlignment))) {
#if defined(__linux__)
    // Faulting in small pages would take longer than filling them.
    constexpr Index huge_page = 2 << 20;
    const Index start = reinterpret_cast<Index>(data()), size = count * sizeof(T);
    const Index first = round_up(start, huge_page);
    if (size >= 2 * huge_page)
      madvise(reinterpret_cast<void*>(first), start + size - first, MADV_HUGEPAGE);
#endif
  }

  T* data() const { return data_.get(); }
  T& operator[](Index at) const { return data()[at]; }

 private:
  static constexpr std::align_val_t kAlignment{kCacheLine};
  struct Release {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<T, Release> data_;
};

}  // namespace hingemix
