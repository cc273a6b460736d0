// The exponential of each lane, for arguments up to 88 (float) or 709 (double).
//
// x = n ln 2 + r with |r| <= (ln 2)/2, so exp(x) = 2^n exp(r), and exp(r) is a Taylor polynomial.
// The relative error is under 2 machine epsilons. Results near or below the smallest normal
// number, and exp(-infinity), are zero: subnormal numbers would slow all later arithmetic.
#pragma once

#include <array>
#include <limits>

#include "simd.hpp"

namespace hingemix {

template <class T>
HINGEMIX_INLINE Vec<T> exp_lanes(Vec<T> x) {
  using Bits = Vec<std::make_unsigned_t<IntLike<T>>>;
  constexpr bool wide = sizeof(T) == 8;
  constexpr int degree = wide ? 13 : 7;
  constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
  constexpr T lowest = wide ? -707 : -86;
  // Adding this rounds to an integer and leaves that integer in the low bits.
  constexpr T rounder = T(3) * T(IntLike<T>(1) << (mantissa_bits - 1));
  // ln 2 in two parts, the first so short that n times it is exact.
  constexpr T ln2_high = 0.693145751953125, ln2_low = T(1.42860682030941723212e-6);
  constexpr auto inverse_factorial = [] {
    std::array<double, degree + 1> terms{1.0};
    for (int k = 1; k <= degree; ++k) terms[k] = terms[k - 1] / k;
    return terms;
  }();

  const Vec<T> shifted = x * T(1.44269504088896340736) + rounder;
  const Vec<T> n = shifted - rounder;
  const Vec<T> r = (x - n * ln2_high) - n * ln2_low;
  Vec<T> series = broadcast<T>(inverse_factorial[degree]);
#pragma GCC unroll 16
  for (int k = degree - 1; k >= 0; --k) series = series * r + T(inverse_factorial[k]);
  const Vec<T> result = (Vec<T>)((Bits)series + ((Bits)shifted << mantissa_bits));
  return x < lowest ? Vec<T>{} : result;
}

}  // namespace hingemix
