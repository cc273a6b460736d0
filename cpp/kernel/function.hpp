// Turns dot products or squared distances into kernel values, in place.
#pragma once

#include <cmath>
#include <stdexcept>
#include <string_view>

#include "exp.hpp"

namespace hingemix {

// What a kernel is a function of. A distance by products is |x|^2 + |z|^2 - 2 x.z, which is quick,
// but cancels for rows that are far from the origin.
enum class Measure { kProduct, kDistanceByProducts, kDistanceByDifferences };

// The kernels of svm/_kernel/kernels.py.
struct KernelFunction {
  enum Kind { kLinear, kPolynomial, kSigmoid, kRbf };
  Kind kind;
  Measure measure;
  double gain, offset;
  int degree;

  static Kind kind_named(std::string_view name) {
    if (name == "linear") return kLinear;
    if (name == "poly") return kPolynomial;
    if (name == "sigmoid") return kSigmoid;
    if (name == "rbf") return kRbf;
    throw std::invalid_argument("the native code does not know this kernel");
  }

  // One value, in the widest type that the platform has.
  long double operator()(long double value) const {
    value *= gain;
    switch (kind) {
      case kRbf:
        return std::exp(-value);
      case kPolynomial:
        return integer_power(value + offset, 1.0L, degree);
      case kSigmoid:
        return std::tanh(value + offset);
      case kLinear:
        break;
    }
    return value;
  }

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
        return exp_of_multiple(values, count, -gain);
      case kPolynomial:
        return each([=, power = degree](Vec<T> x) {
          return integer_power(x * a + c, broadcast<T>(1), power);
        });
      case kSigmoid:
        return each([=](Vec<T> x) { return tanh_lanes<T>(x * a + c); });
      case kLinear:
        return each([=](Vec<T> x) { return x * a; });
    }
  }

 private:
  template <class V>
  static HINGEMIX_INLINE V integer_power(V base, V one, int power) {
    V result = power & 1 ? base : one;
    while (power >>= 1) {
      base *= base;
      if (power & 1) result *= base;
    }
    return result;
  }

  template <class T>
  static HINGEMIX_INLINE Vec<T> tanh_lanes(Vec<T> x) {
    const Vec<T> decay = exp_lanes<T>(lane_max(x, -x), -2);
    const Vec<T> size = (T(1) - decay) / (T(1) + decay);
    return x < T(0) ? -size : size;
  }
};

}  // namespace hingemix
