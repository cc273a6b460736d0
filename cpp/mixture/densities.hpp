// The E-step for one strip: each component's weighted log-density, then the responsibilities.
// The mean is subtracted before anything is multiplied, so distant clusters keep their digits.
#pragma once

#include <limits>

#include "exp.hpp"
#include "mixture/tile.hpp"

namespace hingemix::mixture {

// What is added to offsets[k] for a row x, with F = factors[k]:
enum Form {
  kLinear,      // F . (x - means[0])
  kDiagonal,    // -|F * (x - means[k])|^2 / 2
  kTriangular,  // -|F (x - means[k])|^2 / 2, with F lower triangular
  kTransposed,  // the same, with F stored by columns, as a fitted model has it; for scores only
};

template <class T>
struct Densities {
  Form form;
  Index n_components, width;
  const T *offsets, *means, *factors;
  // A distance that overflows gives this log-density rather than NaN.
  T floor = std::numeric_limits<T>::lowest() / 4;

  HINGEMIX_INLINE void write(T* out, Index k, int v, Vec<T> value) const {
    store(out + k * kStripRows<T> + v * kLanes<T>, lane_max(value, broadcast(floor)));
  }
};

inline constexpr int kFactorRows = 5;

// Adds the product of R rows of a matrix with the first `count` centred features.
template <class T, int R>
HINGEMIX_INLINE void multiply(const T* strip, const T* mean, const T* matrix, Index width,
                              Index count, Vec<T> (&sums)[R][kStripVectors]) {
  for (Index j = 0; j < count; ++j) {
    Vec<T> centred[kStripVectors];
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      centred[v] = load(strip + j * kStripRows<T> + v * kLanes<T>) - mean[j];
    }
    HINGEMIX_UNROLL for (int r = 0; r < R; ++r) {
      const T factor = matrix[r * width + j];
      HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) sums[r][v] += factor * centred[v];
    }
  }
}

// Adds the squares of the whitened features `first` to `first + R`.
template <class T, int R>
HINGEMIX_INLINE void add_whitened(const T* strip, const T* mean, const T* factor, Index width,
                                  Index first, Vec<T> (&squares)[kStripVectors]) {
  const T* matrix = factor + first * width;
  Vec<T> sums[R][kStripVectors] = {};
  multiply<T, R>(strip, mean, matrix, width, first, sums);
  HINGEMIX_UNROLL for (int c = 0; c < R; ++c) {
    const Index j = first + c;
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      const Vec<T> centred = load(strip + j * kStripRows<T> + v * kLanes<T>) - mean[j];
      HINGEMIX_UNROLL for (int r = c; r < R; ++r) sums[r][v] += matrix[r * width + j] * centred;
      squares[v] += sums[c][v] * sums[c][v];
    }
  }
}

// The ragged block comes first, where the triangle's rows are shortest. Here and below the model is
// a copy, so that the compiler need not read it again after each store.
template <class T, int Ragged>
void triangular_densities(const Densities<T> model, const T* strip, T* out) {
  const Index d = model.width;
  for (Index k = 0; k < model.n_components; ++k) {
    const T *mean = model.means + k * d, *factor = model.factors + k * d * d;
    Vec<T> squares[kStripVectors] = {};
    add_whitened<T, Ragged>(strip, mean, factor, d, 0, squares);
    for (Index first = Ragged; first < d; first += kFactorRows)
      add_whitened<T, kFactorRows>(strip, mean, factor, d, first, squares);
    const T offset = model.offsets[k];
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      model.write(out, k, v, offset - T(0.5) * squares[v]);
    }
  }
}

// For a strip of only `count` rows. Each takes a factor's columns in the order in which they are
// stored. Every sum has the order that it has above, so a row's score is the same to the last bit.
template <class T>
void transposed_densities(const Densities<T> model, const T* strip, Index count, T* out) {
  const Index d = model.width;
  std::vector<T> sums(d), whitened(d * kStripRows<T>);
  for (Index k = 0; k < model.n_components; ++k) {
    for (Index i = 0; i < count; ++i) {
      T* __restrict sum = sums.data();
      for (Index j = 0; j < d; ++j) {
        const T centred = strip[j * kStripRows<T> + i] - model.means[k * d + j];
        const T* __restrict column = model.factors + (k * d + j) * d;
        for (Index r = j; r < d; ++r) sum[r] += column[r] * centred;
        whitened[j * kStripRows<T> + i] = std::exchange(sum[j], 0);
      }
    }
    Vec<T> squares[kStripVectors] = {};
    for (Index j = 0; j < d; ++j) {
      HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const Vec<T> z = load(&whitened[j * kStripRows<T> + v * kLanes<T>]);
        squares[v] += z * z;
      }
    }
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      model.write(out, k, v, model.offsets[k] - T(0.5) * squares[v]);
    }
  }
}

template <class T>
void diagonal_densities(const Densities<T> model, const T* strip, T* out) {
  const Index d = model.width;
  for (Index k = 0; k < model.n_components; ++k) {
    const T *mean = model.means + k * d, *factor = model.factors + k * d;
    Vec<T> squares[kStripVectors] = {};
    for (Index j = 0; j < d; ++j) {
      HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const Vec<T> z = (load(strip + j * kStripRows<T> + v * kLanes<T>) - mean[j]) * factor[j];
        squares[v] += z * z;
      }
    }
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      model.write(out, k, v, model.offsets[k] - T(0.5) * squares[v]);
    }
  }
}

// For the R components from k.
template <class T, int R>
void linear_densities(const Densities<T> model, const T* strip, Index k, T* out) {
  const Index d = model.width;
  Vec<T> sums[R][kStripVectors] = {};
  multiply<T, R>(strip, model.means, model.factors + k * d, d, d, sums);
  HINGEMIX_UNROLL for (int r = 0; r < R; ++r) {
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      model.write(out, k + r, v, model.offsets[k + r] + sums[r][v]);
    }
  }
}

// Component k's value for row i goes to out[k * kStripRows + i].
template <class T>
void log_densities(const Densities<T>& model, const T* strip, T* out) {
  if (model.form == kDiagonal) return diagonal_densities(model, strip, out);
  if (model.form == kTriangular) {
    return with_size<kFactorRows>((model.width - 1) % kFactorRows + 1,
                                  [&]<int R>() { triangular_densities<T, R>(model, strip, out); });
  }
  for (Index k = 0; k < model.n_components; k += kFactorRows) {
    with_size<kFactorRows>(std::min<Index>(kFactorRows, model.n_components - k),
                           [&]<int R>() { linear_densities<T, R>(model, strip, k, out); });
  }
}

// The logarithm of finite lanes that are at least 1, to within 4 machine epsilons.
// x = 2^n m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)).
template <class T>
HINGEMIX_INLINE Vec<T> log_lanes(Vec<T> x) {
  using Bits = Vec<IntLike<T>>;
  constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
  constexpr int n_terms = sizeof(T) == 8 ? 10 : 5;
  const Bits n = ((Bits)x - (Bits)broadcast(T(0.70710678118654752))) >> mantissa_bits;
  const Vec<T> m = (Vec<T>)((Bits)x - (n << mantissa_bits));
  const Vec<T> t = (m - 1) / (m + 1);
  Vec<T> series{};
  HINGEMIX_UNROLL for (int k = n_terms - 1; k >= 0; --k) {
    series = series * (t * t) + T(2) / (2 * k + 1);
  }
  return __builtin_convertvector(n, Vec<T>) * T(0.69314718055994530942) + t * series;
}

// For each row of a strip: the largest log-density, and the sum of the densities divided by it.
template <class T>
struct Normaliser {
  Vec<T> largest[kStripVectors], sum[kStripVectors];
};

template <class T>
HINGEMIX_INLINE void find_largest(const T* values, Index n_components, Normaliser<T>& found) {
  HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
    found.largest[v] = load(values + v * kLanes<T>);
    found.sum[v] = Vec<T>{};
  }
  for (Index k = 1; k < n_components; ++k) {
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      found.largest[v] =
          lane_max(found.largest[v], load(values + k * kStripRows<T> + v * kLanes<T>));
    }
  }
}

// Replaces log-densities by densities relative to each row's largest.
template <class T>
HINGEMIX_INLINE Normaliser<T> exponentiate(T* values, Index n_components) {
  Normaliser<T> found;
  find_largest(values, n_components, found);
  for (Index k = 0; k < n_components; ++k) {
    T* own = values + k * kStripRows<T>;
    Vec<T> densities[kStripVectors];
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      densities[v] = load(own + v * kLanes<T>) - found.largest[v];
    }
    exp_vectors<T>(densities);
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      found.sum[v] += densities[v];
      store(own + v * kLanes<T>, densities[v]);
    }
  }
  return found;
}

}  // namespace hingemix::mixture
