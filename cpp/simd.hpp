// Vector primitives, written once with GCC/Clang vector types and as wide as the target allows.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#if defined(__SSE2__)
// GCC 12 warns about the deliberately undefined vectors inside its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#define HINGEMIX_INLINE inline __attribute__((always_inline))
#define HINGEMIX_UNROLL _Pragma("GCC unroll 16")

namespace hingemix {

using Index = std::int64_t;

#if defined(__AVX512F__)
inline constexpr int kVectorBytes = 64;
inline constexpr int kVectorRegisters = 32;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32;
inline constexpr int kVectorRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int kVectorBytes = 16;
inline constexpr int kVectorRegisters = 32;
#else
inline constexpr int kVectorBytes = 16;
inline constexpr int kVectorRegisters = 16;
#endif

inline constexpr int kCacheLine = 64;

template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kLanes<T>>
using Vec = typename VectorOf<T, N>::type;

// The signed integer as wide as T: the element type of a comparison's result.
template <class T>
using IntLike = std::conditional_t<sizeof(T) == 8, std::int64_t, std::int32_t>;

template <class T>
HINGEMIX_INLINE Vec<T> broadcast(T value) {
  return value - Vec<T>{};
}

template <class T>
HINGEMIX_INLINE Vec<T> load(const T* source) {
  Vec<T> vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class T>
HINGEMIX_INLINE void store(T* target, Vec<T> vector) {
  std::memcpy(target, &vector, sizeof vector);
}

// One full vector of To, read from values of a type that is no wider.
template <class To, class From>
HINGEMIX_INLINE Vec<To> load_as(const From* source) {
  // GCC turns the generic widening into scalar or half-width code, hence the intrinsics.
  [[maybe_unused]] constexpr bool bytes = std::is_same_v<From, std::uint8_t>;
  [[maybe_unused]] constexpr bool floats = std::is_same_v<From, float>;
  [[maybe_unused]] constexpr bool to_double = std::is_same_v<To, double>;
  [[maybe_unused]] constexpr bool to_float = std::is_same_v<To, float>;
#if defined(__AVX512F__)
  if constexpr (bytes && to_double)
    return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(_mm_loadu_si64(source)));
  if constexpr (bytes && to_float)
    return _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i*)source)));
  if constexpr (floats && to_double) return _mm512_cvtps_pd(_mm256_loadu_ps(source));
#elif defined(__AVX2__)
  if constexpr (bytes && to_double) {
    std::int32_t word;
    std::memcpy(&word, source, sizeof word);
    return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(word)));
  }
  if constexpr (bytes && to_float)
    return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(source)));
  if constexpr (floats && to_double) return _mm256_cvtps_pd(_mm_loadu_ps(source));
#endif
  Vec<From, kLanes<To>> narrow;
  std::memcpy(&narrow, source, sizeof narrow);
  return __builtin_convertvector(narrow, Vec<To>);
}

template <class V>
HINGEMIX_INLINE V lane_max(V a, V b) {
#if defined(__AVX512F__)
  // GCC may choose a comparison and a masked move, which take three times as long in a chain.
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm512_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm512_max_pd(a, b);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm256_max_pd(a, b);
#endif
  return a > b ? a : b;
}

template <class V>
HINGEMIX_INLINE V lane_min(V a, V b) {
  return a < b ? a : b;
}

template <class T>
HINGEMIX_INLINE Vec<T> root_lanes(Vec<T> x) {
  HINGEMIX_UNROLL for (int lane = 0; lane < kLanes<T>; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
}

// One bit for each lane that is above zero.
template <class T>
HINGEMIX_INLINE std::uint64_t positive_lanes(Vec<T> x) {
  [[maybe_unused]] const auto positive = x > 0;
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_cmp_ps_mask(x, Vec<T>{}, _CMP_GT_OQ);
  if constexpr (sizeof(T) == 8) return _mm512_cmp_pd_mask(x, Vec<T>{}, _CMP_GT_OQ);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) return _mm256_movemask_ps((Vec<T>)positive);
  if constexpr (sizeof(T) == 8) return _mm256_movemask_pd((Vec<T>)positive);
#else
  std::uint64_t bits = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) bits |= positive[lane] & (1 << lane);
  return bits;
#endif
}

// Folds the lanes by halves, always in the same order.
template <class V, class Combine>
HINGEMIX_INLINE auto fold_lanes(V vector, Combine combine) {
  using T = std::remove_cvref_t<decltype(vector[0])>;
  constexpr int lanes = sizeof(V) / sizeof(T);
  if constexpr (lanes == 2) {
    return combine(T{vector[0]}, T{vector[1]});
  } else {
    Vec<T, lanes / 2> halves[2];
    std::memcpy(halves, &vector, sizeof vector);
    return fold_lanes(combine(halves[0], halves[1]), combine);
  }
}

template <class V>
HINGEMIX_INLINE auto sum_lanes(V vector) {
  return fold_lanes(vector, [](auto a, auto b) { return a + b; });
}

template <class V>
HINGEMIX_INLINE auto max_lanes(V vector) {
  return fold_lanes(vector, [](auto a, auto b) { return lane_max(a, b); });
}

// Writes each i of a range for which test(i) holds, in order, and returns how many there are.
// The answers go through bits, because a branch or a write for each would stall the loop.
template <class Test>
HINGEMIX_INLINE Index list_where(Index begin, Index end, Index* out, Test test) {
  Index count = 0;
  for (Index top = begin; top < end; top += 64) {
    std::uint64_t bits = 0;
    for (Index i = std::min(end, top + 64) - 1; i >= top; --i) bits = 2 * bits + bool(test(i));
    for (; bits; bits &= bits - 1) out[count++] = top + std::countr_zero(bits);
  }
  return count;
}

// The same for an array of doubles, where test_lanes(i) gives a bit for each lane from i on. Each
// i is tested once, in one of the two ways.
template <class TestLanes, class Test>
HINGEMIX_INLINE Index list_where(Index begin, Index end, Index* out, TestLanes test_lanes,
                                 Test test) {
  Index count = 0, top = begin;
  for (; top + 64 <= end; top += 64) {
    std::uint64_t bits = 0;
    HINGEMIX_UNROLL for (int i = 0; i < 64; i += kLanes<double>) {
      bits |= test_lanes(top + i) << i;
    }
    for (; bits; bits &= bits - 1) out[count++] = top + std::countr_zero(bits);
  }
  return count + list_where(top, end, out + count, test);
}

inline void prefetch_bytes(const void* start, std::size_t size) {
  const char* bytes = static_cast<const char*>(start);
  for (std::size_t at = 0; at < size; at += kCacheLine) __builtin_prefetch(bytes + at);
}

}  // namespace hingemix
