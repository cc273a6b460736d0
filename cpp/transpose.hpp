// Transposes a square of vectors in registers.
#pragma once

#include <utility>

#include "simd.hpp"

namespace hingemix {

// Lanes are shuffled within groups of this size. AVX2 is slow to move a value between the halves of
// a vector, so there the loads put each half in its place.
template <class T>
inline constexpr int kShuffleLanes = kVectorBytes == 32 ? kLanes<T> / 2 : kLanes<T>;

// Each group of lanes is read `apart` values after the one before.
template <class T>
HINGEMIX_INLINE Vec<T> load_groups(const T* source, [[maybe_unused]] Index apart) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  return (Vec<T>)_mm256_loadu2_m128((const float*)(source + apart), (const float*)source);
#else
  return load(source);
#endif
}

// In each group, the values of its first or its second half, from `a` and `b` in turn.
template <int Half, int Group, class V, int... Lane>
HINGEMIX_INLINE V interleave(V a, V b, std::integer_sequence<int, Lane...>) {
  constexpr auto source = [](int lane) {
    const int within = lane % Group;
    return lane - within + Half * Group / 2 + within / 2 + within % 2 * int(sizeof...(Lane));
  };
#if defined(__clang__)
  return __builtin_shufflevector(a, b, source(Lane)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){source(Lane)...});
#endif
}

// Writes the first `count` columns, at most Count, of a square of kLanes rows, `pitch` values
// apart.
template <class T, int Count>
HINGEMIX_INLINE void transpose_square(const T* rows, Index stride, Index count, T* columns,
                                      Index pitch) {
  constexpr int group = kShuffleLanes<T>;
  constexpr auto order = std::make_integer_sequence<int, kLanes<T>>();
  HINGEMIX_UNROLL for (int first = 0; first < Count; first += group) {
    Vec<T> square[group], next[group];
    HINGEMIX_UNROLL for (int i = 0; i < group; ++i) {
      square[i] = load_groups(rows + i * stride + first, group * stride);
    }
    HINGEMIX_UNROLL for (int step = 1; step < group; step *= 2) {
      HINGEMIX_UNROLL for (int i = 0; i < group / 2; ++i) {
        next[2 * i] = interleave<0, group>(square[i], square[i + group / 2], order);
        next[2 * i + 1] = interleave<1, group>(square[i], square[i + group / 2], order);
      }
      HINGEMIX_UNROLL for (int i = 0; i < group; ++i) square[i] = next[i];
    }
    HINGEMIX_UNROLL for (int j = 0; j < group; ++j) {
      if (first + j < std::min<Index>(Count, count))
        store(columns + (first + j) * pitch, square[j]);
    }
  }
}

}  // namespace hingemix
