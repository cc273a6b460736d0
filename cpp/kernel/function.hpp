// Turns dot products or squared distances into kernel values, in place.
#pragma once

#include "exp.hpp"

namespace hingemix {

struct KernelFunction {
  // kDistance leaves the squared distance, so that several values of gamma can share it.
  enum Kind { kLinear, kPolynomial, kSigmoid, kRbf, kDistance };
  Kind kind;
  double gain, offset;
  int degree;

  bool takes_distances() const { return kind == kRbf || kind == kDistance; }

  // `count` is a whole number of vectors.
  template <class T>
  void apply(T* values, Index count) const {
    const T a = T(gain), c = T(offset);
    const auto each = [=](auto function) {
#pragma GCC unroll 4
      for (Index at = 0; at < count; at += kLanes<T>)
        store(values + at, function(load(values + at)));
    };
    switch (kind) {
      case kRbf:
        return each([=](Vec<T> x) { return exp_lanes<T>(x * -a); });
      case kPolynomial:
        return each([=, power = degree](Vec<T> x) { return integer_power<T>(x * a + c, power); });
      case kSigmoid:
        return each([=](Vec<T> x) { return tanh_lanes<T>(x * a + c); });
      default:
        return each([=](Vec<T> x) { return x * a; });
    }
  }

 private:
  template <class T>
  static HINGEMIX_INLINE Vec<T> integer_power(Vec<T> base, int power) {
    Vec<T> result = power & 1 ? base : broadcast<T>(1);
    while (power >>= 1) {
      base *= base;
      if (power & 1) result *= base;
    }
    return result;
  }

  template <class T>
  static HINGEMIX_INLINE Vec<T> tanh_lanes(Vec<T> x) {
    const Vec<T> decay = exp_lanes<T>(lane_max(x, -x) * T(-2));
    const Vec<T> size = (T(1) - decay) / (T(1) + decay);
    return x < T(0) ? -size : size;
  }
};

}  // namespace hingemix
