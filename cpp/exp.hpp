// The exponential of each lane, for arguments up to 88 (float) or 709 (double).
//
// x = n ln 2 + r with |r| <= (ln 2)/2, so exp(x) = 2^n exp(r), and exp(r) is a polynomial.
// The relative error is under 2 machine epsilons. Results near or below the smallest normal
// number, and exp(-infinity), are zero: subnormal numbers would slow all later arithmetic.
#pragma once

#include <array>
#include <limits>

#include "simd.hpp"

namespace hingemix {

// 1 + r + r^2 p(r), where p interpolates (exp(r) - 1 - r) / r^2 at Chebyshev nodes. Its error is
// under a tenth of an epsilon, with fewer terms than Taylor's polynomial needs.
template <class T>
constexpr auto exp_polynomial() {
  if constexpr (sizeof(T) == 4) {
    return std::array<T, 7>{
        1, 1, 0.5f, 0.166665767f, 0.0416665542f, 8.36323288e-3f, 1.39262508e-3f};
  } else {
    return std::array<T, 12>{1,
                             1,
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

// Each step waits for the one before, so N vectors take their steps in turn, in place.
template <class T, int N>
HINGEMIX_INLINE void exp_vectors(Vec<T> (&x)[N]) {
  using Bits = Vec<std::make_unsigned_t<IntLike<T>>>;
  constexpr bool wide = sizeof(T) == 8;
  constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
  constexpr T lowest = wide ? -707 : -86;
  // Adding this rounds to an integer and leaves that integer in the low bits.
  constexpr T rounder = T(3) * T(IntLike<T>(1) << (mantissa_bits - 1));
  // ln 2 in two parts, the first so short that n times it is exact.
  constexpr T ln2_high = 0.693145751953125, ln2_low = T(1.42860682030941723212e-6);
  constexpr auto terms = exp_polynomial<T>();
  constexpr int degree = terms.size() - 1;

  Vec<T> shifted[N], r[N], series[N];
  HINGEMIX_UNROLL for (int v = 0; v < N; ++v) {
    shifted[v] = x[v] * T(1.44269504088896340736) + rounder;
  }
  HINGEMIX_UNROLL for (int v = 0; v < N; ++v) {
    const Vec<T> n = shifted[v] - rounder;
    r[v] = (x[v] - n * ln2_high) - n * ln2_low;
    series[v] = broadcast<T>(terms[degree]);
  }
  HINGEMIX_UNROLL for (int k = degree - 1; k >= 0; --k) {
    HINGEMIX_UNROLL for (int v = 0; v < N; ++v) series[v] = series[v] * r[v] + terms[k];
  }
  HINGEMIX_UNROLL for (int v = 0; v < N; ++v) {
    const Vec<T> result = (Vec<T>)((Bits)series[v] + ((Bits)shifted[v] << mantissa_bits));
    x[v] = x[v] < lowest ? Vec<T>{} : result;
  }
}

template <class T>
HINGEMIX_INLINE Vec<T> exp_lanes(Vec<T> x) {
  Vec<T> one[1] = {x};
  exp_vectors<T>(one);
  return one[0];
}

// values[i] = exp(factor * values[i]), for a whole number of vectors
template <class T>
HINGEMIX_INLINE void exp_of_multiple(T* values, Index count, T factor) {
  constexpr int lanes = kLanes<T>, together = 4;
  Index at = 0;
  for (; at + together * lanes <= count; at += together * lanes) {
    Vec<T> x[together];
    HINGEMIX_UNROLL for (int v = 0; v < together; ++v) {
      x[v] = load(values + at + v * lanes) * factor;
    }
    exp_vectors<T>(x);
    HINGEMIX_UNROLL for (int v = 0; v < together; ++v) store(values + at + v * lanes, x[v]);
  }
  for (; at < count; at += lanes) store(values + at, exp_lanes<T>(load(values + at) * factor));
}

}  // namespace hingemix
