// The exponential of a multiple of each lane, for results that do not overflow.
//
// exp(a x) = 2^t with t = x (a / ln 2). Then t = n + r with a whole n and |r| <= 1/2, so that the
// result is 2^n 2^r, and 2^r is a polynomial. The relative error of 2^t is under 2 machine
// epsilons, and t is rounded at most twice. Results near or below the smallest normal number are
// zero: subnormal numbers would slow all later arithmetic.
//
// AVX-512 and AVX2 can look up a table in a register. There n is a multiple of 1/16 or 1/8, so that
// r is smaller and the polynomial has fewer terms (Tang, "Table-driven implementation of the
// exponential function in IEEE floating-point arithmetic", ACM TOMS 1989).
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "simd.hpp"

namespace hingemix {

inline constexpr int kExpTableSize = kVectorBytes >= 32 ? kVectorBytes / 4 : 1;

// 2^(j / kExpTableSize) for each j, by Taylor's series.
template <class T>
inline constexpr auto kExpTable = [] {
  std::array<T, kExpTableSize> table{};
  for (int j = 0; j < kExpTableSize; ++j) {
    long double sum = 1;
    for (int k = 24; k; --k)
      sum = 1 + sum * std::numbers::ln2_v<long double> * j / kExpTableSize / k;
    table[j] = T(sum);
  }
  return table;
}();

// Multiplies by 2 to the whole part of n. The low bits of `shifted` are kExpTableSize n.
template <class T>
HINGEMIX_INLINE Vec<T> add_to_exponent(Vec<T> value, Vec<T> shifted) {
  using Bits = Vec<std::make_unsigned_t<IntLike<T>>>;
  const Bits whole = (Bits)shifted >> std::countr_zero(unsigned(kExpTableSize));
  return (Vec<T>)((Bits)value + (whole << (std::numeric_limits<T>::digits - 1)));
}

#if defined(__AVX512F__)
// exp(s) as 1 + s p(s), where p interpolates (exp(s) - 1) / s at Chebyshev nodes.
template <class T>
constexpr auto exp_polynomial() {
  if constexpr (sizeof(T) == 4) {
    return std::array{1.0, 1.0, 0.500014662, 0.166669599};
  } else {
    return std::array{1.0,
                      1.0000000000000007,
                      0.5000000000000001,
                      0.16666666664209706,
                      0.041666666663595475,
                      0.008333472974951229,
                      0.0013889063440655327};
  }
}

// 2^n (1 + r * series), or zero where n is under `lowest`. The low bits of `shifted` are 16 n.
template <class T>
HINGEMIX_INLINE Vec<T> finish_exp(Vec<T> shifted, Vec<T> n, Vec<T> r, Vec<T> series, T lowest) {
  const T* table = kExpTable<T>.data();
  // Scaling takes the whole part of n, and the table the rest.
  if constexpr (sizeof(T) == 4) {
    const Vec<T> entry = _mm512_permutexvar_ps((__m512i)shifted, load(table));
    const auto is_normal = _mm512_cmp_ps_mask(n, broadcast(lowest), _CMP_NLT_UQ);
    return _mm512_maskz_scalef_ps(is_normal, entry * r * series + entry, n);
  } else {
    const Vec<T> entry = _mm512_permutex2var_pd(load(table), (__m512i)shifted, load(table + 8));
    const auto is_normal = _mm512_cmp_pd_mask(n, broadcast(lowest), _CMP_NLT_UQ);
    return _mm512_maskz_scalef_pd(is_normal, entry * r * series + entry, n);
  }
}
#elif defined(__AVX2__)
// The same interpolation, on an interval twice as long.
template <class T>
constexpr auto exp_polynomial() {
  if constexpr (sizeof(T) == 4) {
    return std::array{1.0, 1.0, 0.500058652, 0.166678397};
  } else {
    return std::array{1.0,
                      1.0,
                      0.500000000000018,
                      0.16666666666666866,
                      0.041666666590226054,
                      0.008333333324839985,
                      0.0013889703480254652,
                      0.0001984217493849779};
  }
}

// AVX2 looks up 32 bits at a time, so the low and the high halves of doubles have a table each.
template <int kHalf>
inline constexpr auto kExpTableHalves = [] {
  std::array<std::uint32_t, kExpTableSize> halves{};
  for (int j = 0; j < kExpTableSize; ++j)
    halves[j] = std::bit_cast<std::uint64_t>(kExpTable<double>[j]) >> 32 * kHalf;
  return halves;
}();

// 2^n (1 + r * series), or zero where n is under `lowest`. The low bits of `shifted` are 8 n.
template <class T>
HINGEMIX_INLINE Vec<T> finish_exp(Vec<T> shifted, Vec<T> n, Vec<T> r, Vec<T> series, T lowest) {
  Vec<T> entry;
  if constexpr (sizeof(T) == 4) {
    entry = _mm256_permutevar8x32_ps(load(kExpTable<T>.data()), (__m256i)shifted);
  } else {
    const __m256i index = _mm256_shuffle_epi32((__m256i)shifted, _MM_SHUFFLE(2, 2, 0, 0));
    const auto look_up = [=](const auto& halves) {
      return _mm256_permutevar8x32_epi32((__m256i)load(halves.data()), index);
    };
    entry =
        (Vec<T>)_mm256_blend_epi32(look_up(kExpTableHalves<0>), look_up(kExpTableHalves<1>), 0xAA);
  }
  return n < lowest ? Vec<T>{} : add_to_exponent<T>(entry * r * series + entry, shifted);
}
#else
// exp(s) as 1 + s + s^2 p(s), where p interpolates (exp(s) - 1 - s) / s^2 at Chebyshev nodes.
// Its error is under a tenth of an epsilon, with fewer terms than Taylor's polynomial needs.
template <class T>
constexpr auto exp_polynomial() {
  if constexpr (sizeof(T) == 4) {
    return std::array{1.0, 1.0, 0.5, 0.166665767, 0.0416665542, 8.36323288e-3, 1.39262508e-3};
  } else {
    return std::array{1.0,
                      1.0,
                      0.5000000000000001,
                      0.16666666666666669,
                      0.041666666666623824,
                      8.333333333330039e-3,
                      1.3888888917367081e-3,
                      1.9841269863171557e-4,
                      2.4801521057868204e-5,
                      2.7557268276905696e-6,
                      2.7620201591031547e-7,
                      2.5100472505694996e-8};
  }
}

// 2^n (1 + r * series), or zero where n is under `lowest`. The low bits of `shifted` are n.
template <class T>
HINGEMIX_INLINE Vec<T> finish_exp(Vec<T> shifted, Vec<T> n, Vec<T> r, Vec<T> series, T lowest) {
  return n < lowest ? Vec<T>{} : add_to_exponent<T>(series * r + T(1), shifted);
}
#endif

// The same polynomial in r = s / ln 2.
template <class T>
constexpr auto power_of_two_polynomial() {
  auto terms = exp_polynomial<T>();
  long double power = 1;
  for (double& term : terms) term *= power, power *= std::numbers::ln2_v<long double>;
  return terms;
}

// The number s for which exp(factor * x) = 2^(s x).
template <class T>
HINGEMIX_INLINE T binary_scale(double factor) {
  constexpr double largest = std::numeric_limits<T>::max();
  return T(std::clamp(factor * std::numbers::log2e, -largest, largest));
}

// x = 2^(scale * x). Each step waits for the one before, so N vectors take their steps in turn.
template <class T, int N>
HINGEMIX_INLINE void exp_vectors(Vec<T> (&x)[N], T scale = binary_scale<T>(1)) {
  constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
  constexpr T lowest = std::numeric_limits<T>::min_exponent + 2;
  // Adding this rounds to a step of the table, and leaves the number of steps in the low bits.
  constexpr T rounder = T(3) * T(IntLike<T>(1) << (mantissa_bits - 1)) / kExpTableSize;
  constexpr auto terms = power_of_two_polynomial<T>();
  constexpr int degree = terms.size() - 1;

  Vec<T> shifted[N], r[N], series[N];
  HINGEMIX_UNROLL for (int v = 0; v < N; ++v) {
    shifted[v] = x[v] * scale + rounder;
    r[v] = x[v] * scale - (shifted[v] - rounder);
    series[v] = broadcast(T(terms[degree]));
  }
  HINGEMIX_UNROLL for (int k = degree - 1; k > 0; --k) {
    HINGEMIX_UNROLL for (int v = 0; v < N; ++v) series[v] = series[v] * r[v] + T(terms[k]);
  }
  HINGEMIX_UNROLL for (int v = 0; v < N; ++v) {
    x[v] = finish_exp<T>(shifted[v], shifted[v] - rounder, r[v], series[v], lowest);
  }
}

template <class T>
HINGEMIX_INLINE Vec<T> exp_lanes(Vec<T> x, double factor = 1) {
  Vec<T> one[1] = {x};
  exp_vectors<T>(one, binary_scale<T>(factor));
  return one[0];
}

// values[i] = exp(factor * values[i]), for a whole number of vectors
template <class T>
HINGEMIX_INLINE void exp_of_multiple(T* values, Index count, double factor) {
  constexpr int lanes = kLanes<T>;
  // A long polynomial needs more vectors at once to keep the CPU busy.
  constexpr int together = exp_polynomial<T>().size() > 8 && kVectorRegisters == 32 ? 6 : 4;
  const T scale = binary_scale<T>(factor);
  Index at = 0;
  for (; at + together * lanes <= count; at += together * lanes) {
    Vec<T> x[together];
    HINGEMIX_UNROLL for (int v = 0; v < together; ++v) x[v] = load(values + at + v * lanes);
    exp_vectors<T>(x, scale);
    HINGEMIX_UNROLL for (int v = 0; v < together; ++v) store(values + at + v * lanes, x[v]);
  }
  for (; at < count; at += lanes) store(values + at, exp_lanes<T>(load(values + at), factor));
}

}  // namespace hingemix
