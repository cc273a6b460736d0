// Transposes a square of vectors in registers.
#pragma once

#include <utility>

#include "simd.hpp"

namespace hingemix {

template <int Half, class V, int... Lane>
HINGEMIX_INLINE V interleave(V a, V b, std::integer_sequence<int, Lane...>) {
  constexpr int lanes = sizeof...(Lane);
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (Half * lanes / 2 + Lane / 2 + Lane % 2 * lanes)...);
#else
  return __builtin_shuffle(a, b,
                           decltype(a < b){Half * lanes / 2 + Lane / 2 + Lane % 2 * lanes...});
#endif
}

// Writes the first `count` columns, at most Count, of a square of kLanes rows, `pitch` values
// apart.
template <class T, int Count>
HINGEMIX_INLINE void transpose_square(const T* rows, Index stride, Index count, T* columns,
                                      Index pitch) {
  constexpr int lanes = kLanes<T>;
  constexpr auto order = std::make_integer_sequence<int, lanes>();
  Vec<T> square[lanes], next[lanes];
  HINGEMIX_UNROLL for (int i = 0; i < lanes; ++i) square[i] = load(rows + i * stride);
  HINGEMIX_UNROLL for (int step = 1; step < lanes; step *= 2) {
    HINGEMIX_UNROLL for (int i = 0; i < lanes / 2; ++i) {
      next[2 * i] = interleave<0>(square[i], square[i + lanes / 2], order);
      next[2 * i + 1] = interleave<1>(square[i], square[i + lanes / 2], order);
    }
    HINGEMIX_UNROLL for (int i = 0; i < lanes; ++i) square[i] = next[i];
  }
  HINGEMIX_UNROLL for (int j = 0; j < Count; ++j) {
    if (j < count) store(columns + j * pitch, square[j]);
  }
}

}  // namespace hingemix
