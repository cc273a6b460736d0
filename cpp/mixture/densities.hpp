// The E-step for one strip: each component's weighted log-density, then the responsibilities.
// The mean is subtracted before anything is multiplied, so distant clusters keep their digits.
#pragma once

#include <limits>
#include <vector>

#include "exp.hpp"
#include "mixture/tile.hpp"
#include "rows.hpp"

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
  // The triangular form fetches a cache line from here for each component and feature. Requests
  // that are spread out so overlap the products, where many at once would stall them.
  const T* upcoming = nullptr;

  HINGEMIX_INLINE void write(T* out, Index k, int v, Vec<T> value) const {
    store(out + k * kStripRows<T> + v * kLanes<T>, lane_max(value, broadcast(floor)));
  }
};

inline constexpr int kFactorRows = 5;

// Says which features take part in a product, and what its rows start from.
struct AllFeatures {
  static Index feature(Index at) { return at; }
  static int start(Index, Index) { return 0; }
};

// Adds the product of R rows of a matrix with the first `count` centred features.
template <class T, int R, class Features>
HINGEMIX_INLINE void multiply(const T* strip, const T* mean, const T* matrix, Index width,
                              const Features& features, Index count,
                              Vec<T> (&sums)[R][kStripVectors]) {
  for (Index at = 0, j; (j = features.feature(at)) < count; ++at) {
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
template <class T, int R, class Features>
HINGEMIX_INLINE void add_whitened(const Densities<T>& model, const Features& features,
                                  const T* strip, Index k, Index first,
                                  Vec<T> (&squares)[kStripVectors]) {
  const Index width = model.width;
  const T *mean = model.means + k * width, *matrix = model.factors + (k * width + first) * width;
  Vec<T> sums[R][kStripVectors];
  HINGEMIX_UNROLL for (int r = 0; r < R; ++r) {
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      sums[r][v] = broadcast<T>(features.start(k, first + r));
    }
  }
  multiply<T, R>(strip, mean, matrix, width, features, first, sums);
  HINGEMIX_UNROLL for (int c = 0; c < R; ++c) {
    const Index j = first + c;
    if (model.upcoming)
      __builtin_prefetch(model.upcoming + (k * width + j) * (kCacheLine / sizeof(T)), 0, 2);
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      const Vec<T> centred = load(strip + j * kStripRows<T> + v * kLanes<T>) - mean[j];
      HINGEMIX_UNROLL for (int r = c; r < R; ++r) sums[r][v] += matrix[r * width + j] * centred;
      squares[v] += sums[c][v] * sums[c][v];
    }
  }
}

// The ragged block comes first, where the triangle's rows are shortest. Here and below the model is
// a copy, so that the compiler need not read it again after each store.
template <class T, int Ragged, class Features>
void ragged_densities(const Densities<T> model, const Features features, const T* strip, T* out) {
  const Index d = model.width;
  for (Index k = 0; k < model.n_components; ++k) {
    Vec<T> squares[kStripVectors] = {};
    add_whitened<T, Ragged>(model, features, strip, k, 0, squares);
    for (Index first = Ragged; first < d; first += kFactorRows)
      add_whitened<T, kFactorRows>(model, features, strip, k, first, squares);
    const T offset = model.offsets[k];
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      model.write(out, k, v, offset - T(0.5) * squares[v]);
    }
  }
}

template <class T, class Features>
void triangular_densities(const Densities<T>& model, Features features, const T* strip, T* out) {
  with_size<kFactorRows>((model.width - 1) % kFactorRows + 1,
                         [&]<int R>() { ragged_densities<T, R>(model, features, strip, out); });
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
  multiply<T, R>(strip, model.means, model.factors + k * d, d, AllFeatures{}, d, sums);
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
  if (model.form == kTriangular) return triangular_densities(model, AllFeatures{}, strip, out);
  for (Index k = 0; k < model.n_components; k += kFactorRows) {
    with_size<kFactorRows>(std::min<Index>(kFactorRows, model.n_components - k),
                           [&]<int R>() { linear_densities<T, R>(model, strip, k, out); });
  }
}

// `log_densities` that skips the features that are zero in a whole strip, as most one-hot columns
// are. For those, F (x - mean) is taken as F x - F mean, where that cancels few digits.
// Float32 has no digits to spare, so it skips nothing.
template <class T>
class ZeroSkippingDensities {
 public:
  explicit ZeroSkippingDensities(const Densities<T>& model)
      : model_(model),
        is_on_(sizeof(T) == 8 && model.form == kTriangular && model.width >= kLeastWidth),
        is_centred_(is_on_ ? model.width : 0),
        listed_(is_on_ ? model.width + 1 : 0) {}

  void operator()(const T* strip, T* out, const T* upcoming) {
    model_.upcoming = upcoming;
    if (!is_on_ || !list_features(strip)) return log_densities(model_, strip, out);
    if (means_.empty()) {
      move_means_to_starts();
      return (*this)(strip, out, upcoming);
    }
    Densities<T> moved = model_;
    moved.means = means_.data();
    triangular_densities(moved, Listed{listed_.data(), starts_.data(), model_.width}, strip, out);
  }

 private:
  static constexpr Index kLeastWidth = 32;
  // A feature is never skipped if one of its terms in F mean is larger than this.
  static constexpr T kLargestTerm = 4096;

  struct Listed {
    const Index* features;
    const T* starts;
    Index width;
    Index feature(Index at) const { return features[at]; }
    T start(Index k, Index row) const { return starts[k * width + row]; }
  };

  // Returns whether a quarter of the features can be skipped.
  bool list_features(const T* strip) {
    const Index d = model_.width;
    const Index count = list_where(0, d, listed_.data(), [&](Index j) {
      Vec<T> sizes{};
      HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const Vec<T> x = load(strip + j * kStripRows<T> + v * kLanes<T>);
        sizes += lane_max(x, -x);
      }
      return is_centred_[j] | positive_lanes<T>(sizes);
    });
    listed_[count] = d;
    return 4 * count <= 3 * d;
  }

  void move_means_to_starts() {
    const Index n = model_.n_components, d = model_.width;
    for (Index row = 0; row < n * d; ++row) {
      const T *factors = model_.factors + row * d, *mean = model_.means + row / d * d;
      for (Index j = 0; j <= row % d; ++j)
        is_centred_[j] |= !(std::abs(factors[j] * mean[j]) <= kLargestTerm);
    }
    std::vector<double> moved(d);
    for (Index k = 0; k < n; ++k) {
      for (Index j = 0; j < d; ++j) {
        const T mean = model_.means[k * d + j];
        means_.push_back(is_centred_[j] ? mean : 0);
        moved[j] = is_centred_[j] ? 0 : mean;
      }
      for (Index r = 0; r < d; ++r) {
        const DenseRows<T> row{model_.factors + (k * d + r) * d, 1, r + 1};
        starts_.push_back(-row.dot(0, moved.data()));
      }
    }
  }

  Densities<T> model_;
  const bool is_on_;
  std::vector<Index> is_centred_, listed_;
  std::vector<T> means_, starts_;
};

// The logarithm of finite lanes that are at least 1, to within 4 machine epsilons.
// x = 2^n m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)).
template <class T>
HINGEMIX_INLINE Vec<T> log_lanes(Vec<T> x) {
  using Bits = Vec<std::make_unsigned_t<IntLike<T>>>;
  constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
  constexpr int n_terms = sizeof(T) == 8 ? 10 : 5;
  const Bits n = ((Bits)x - (Bits)broadcast(T(0.70710678118654752))) >> mantissa_bits;
  const Vec<T> m = (Vec<T>)((Bits)x - (n << mantissa_bits));
  const Vec<T> t = (m - 1) / (m + 1);
  Vec<T> series{};
  HINGEMIX_UNROLL for (int k = n_terms - 1; k >= 0; --k) {
    series = series * (t * t) + T(2) / (2 * k + 1);
  }
  // The lowest bit of this number is worth 1. AVX2 cannot convert 64-bit integers directly.
  const Vec<T> whole = broadcast(T(IntLike<T>(1) << mantissa_bits));
  return ((Vec<T>)((Bits)whole | n) - whole) * T(0.69314718055994530942) + t * series;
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
