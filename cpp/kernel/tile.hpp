// What all kinds of packed columns have in common.
//
// The rows that index a kernel block's columns are packed once, into panels of kWidth. A `Block`
// gathers some of the rows that index its rows. `Block::tile` then writes the dot products or
// squared distances of kRows of those with the panel that `Block::open` chose.
#pragma once

#include <algorithm>
#include <limits>
#include <span>

#include "buffer.hpp"
#include "kernel/function.hpp"
#include "rows.hpp"

namespace hingemix {

using RowList = std::span<const Index>;

// With six rows, the sums fill three quarters of the registers.
inline constexpr int kTileVectors = kVectorRegisters / 8;

// Whole tiles of any kind make a strip of this many rows.
inline constexpr int kStripRows = 24;

// A gathered block of about this many bytes stays in the second-level cache beside a panel.
inline constexpr Index kBlockBytes = 512 << 10;

// Calls visit(row, vector) for each sum of a tile, unrolled so that the sums stay in registers.
template <int Height, class Visit>
HINGEMIX_INLINE void for_each_sum(Visit visit) {
#pragma GCC unroll 8
  for (int r = 0; r < Height; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < kTileVectors; ++v) visit(r, v);
  }
}

template <class T>
HINGEMIX_INLINE Vec<T> squared_distance(Vec<T> dot, T row_norm, Vec<T> column_norms) {
  const Vec<T> norms = column_norms + row_norm;
  const Vec<T> distance = norms - T(2) * dot;
  // Rounding must not separate a row from its copy, however far both are from the centre.
  return distance > norms * (4 * std::numeric_limits<T>::epsilon()) ? distance : Vec<T>{};
}

// Fetches the next panel or row a piece at a time, while this one is worked on.
class Lookahead {
 public:
  void aim(const void* start, Index bytes, Index n_pieces) {
    next_ = static_cast<const char*>(start);
    end_ = next_ + bytes;
    piece_ = std::min<Index>(round_up(bytes / n_pieces + 1, kCacheLine), 64 * kCacheLine);
  }
  void advance() {
    const char* stop = next_ + std::min<Index>(piece_, end_ - next_);
    for (const char* at = next_; at < stop; at += kCacheLine) __builtin_prefetch(at, 0, 2);
    next_ = stop;
  }

 private:
  const char *next_ = nullptr, *end_ = nullptr;
  Index piece_ = 0;
};

}  // namespace hingemix
