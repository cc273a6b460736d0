// The exponential of a multiple of each lane, for results that do not overflow.
//
// exp(a x) = 2^t with t = x (a / ln 2). Then t = n + r with a whole n and |r| <= 1/2, so that the
// result is 2^n 2^r, and 2^r is a polynomial. The relative error of 2^t is under 2 machine
// epsilons, and t is rounded at most twice. Results near or below the smallest normal number are
// zero: subnormal numbers would slow all later arithmetic.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "simd.hpp"

namespace hingemix {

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
  using Bits = Vec<std::make_unsigned_t<IntLike<T>>>;
  constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
  constexpr T lowest = std::numeric_limits<T>::min_exponent + 2;
  // Adding this rounds to an integer and leaves that integer in the low bits.
  constexpr T rounder = T(3) * T(IntLike<T>(1) << (mantissa_bits - 1));
  constexpr auto terms = power_of_two_polynomial<T>();
  constexpr int degree = terms.size() - 1;

  Vec<T> shifted[N], r[N], series[N];
  HINGEMIX_UNROLL for (int v = 0; v < N; ++v) {
    shifted[v] = x[v] * scale + rounder;
    r[v] = x[v] * scale - (shifted[v] - rounder);
    series[v] = broadcast(T(terms[degree]));
  }
  HINGEMIX_UNROLL for (int k = degree - 1; k >= 0; --k) {
    HINGEMIX_UNROLL for (int v = 0; v < N; ++v) series[v] = series[v] * r[v] + T(terms[k]);
  }
  HINGEMIX_UNROLL for (int v = 0; v < N; ++v) {
    const Vec<T> result = (Vec<T>)((Bits)series[v] + ((Bits)shifted[v] << mantissa_bits));
    x[v] = shifted[v] < rounder + lowest ? Vec<T>{} : result;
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
  constexpr int lanes = kLanes<T>, together = sizeof(T) == 8 && kVectorRegisters == 32 ? 6 : 4;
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
