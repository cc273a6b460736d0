// Rows are visited at random, so they are requested from memory some steps before their use.
#pragma once

#include <algorithm>

#include "simd.hpp"

namespace hingemix::pegasos {

// Steps between the request for a row and its use: enough to hide a trip to main memory.
inline constexpr Index kLookAhead = 8;

// Into the second-level cache: requests for the first level stall when too many are in flight.
HINGEMIX_INLINE void prefetch_line(const void* address) { __builtin_prefetch(address, 0, 2); }

template <class T>
HINGEMIX_INLINE void prefetch_values(const T* values, Index count) {
  // The CPU's own prefetcher fetches the rest of a long row.
  const Index size = std::min<Index>(count * sizeof(T), 128 * kCacheLine);
  const char* bytes = reinterpret_cast<const char*>(values);
  for (Index at = 0; at < size; at += kCacheLine) prefetch_line(bytes + at);
  prefetch_line(bytes + size);
}

}  // namespace hingemix::pegasos
