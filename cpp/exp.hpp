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

template <class T>
HINGEMIX_INLINE Vec<T> exp_lanes(Vec<T> x) {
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

  const Vec<T> shifted = x * T(1.44269504088896340736) + rounder;
  const Vec<T> n = shifted - rounder;
  const Vec<T> r = (x - n * ln2_high) - n * ln2_low;
  Vec<T> series = broadcast<T>(terms[degree]);
#pragma GCC unroll 16
  for (int k = degree - 1; k >= 0; --k) series = series * r + terms[k];
  const Vec<T> result = (Vec<T>)((Bits)series + ((Bits)shifted << mantissa_bits));
  return x < lowest ? Vec<T>{} : result;
}

}  // namespace hingemix
