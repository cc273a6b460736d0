// The sums for any dense rows, in float64. The estimate is the exact product.
#pragma once

#include "loop.hpp"

namespace hingemix::pegasos {

template <class T>
class DenseSums {
 public:
  static constexpr Index kBlock = 1;

  // Works on an aligned copy, because loads and stores that straddle cache lines are slow.
  DenseSums(DenseRows<T> rows, SumsView sums)
      : rows_(rows),
        sums_(sums),
        length_(rows.n_columns / kDoubles + 1),
        aligned_(sums.n_problems * length_) {
    for (Index k = 0; k < sums.n_problems; ++k) std::copy_n(sums[k], rows.n_columns, sum(k));
  }

  // Hands the sums back.
  ~DenseSums() {
    for (Index k = 0; k < sums_.n_problems; ++k) std::copy_n(sum(k), rows_.n_columns, sums_[k]);
  }

  HINGEMIX_INLINE void estimate(const Index* visits, Estimates<kBlock>& out) {
    constexpr int wide = kVectorRegisters == 32 ? 5 : 3;
    Index k = 0;
    for (; k + wide <= sums_.n_problems; k += wide) products<wide>(visits, k, out);
    for (; k + 2 <= sums_.n_problems; k += 2) products<2>(visits, k, out);
    if (k < sums_.n_problems) products<1>(visits, k, out);
    out.norms[0] = 0;
  }

  double dot(Index k, Index i) { return rows_.dot(i, sum(k)); }
  void add(Index k, Index i, double factor) { rows_.add_to(i, factor, sum(k)); }

 private:
  static constexpr Index kDoubles = kLanes<double>, kChains = 4;

  double* sum(Index k) { return reinterpret_cast<double*>(aligned_.data() + k * length_); }

  // N problems share each load of the row, and each adds its terms in the same order for any N.
  // A later row is requested a line at a time, so that the arithmetic overlaps the wait for it.
  template <int N>
  void products(const Index* visits, Index first, Estimates<kBlock>& out) {
    const T *x = rows_.row(visits[0]), *later = rows_.row(visits[kLookAhead]);
    const Vec<double>* vectors = aligned_.data() + first * length_;
    const Index width = rows_.n_columns, whole = width / kDoubles;
    Vec<double> totals[N][kChains] = {};
    const auto gather = [&](int chain, Index at) __attribute__((always_inline)) {
      const Vec<double> values = load_as<double>(x + at * kDoubles);
#pragma GCC unroll 8
      for (int k = 0; k < N; ++k) totals[k][chain] += values * vectors[k * length_ + at];
    };
    Index at = 0;
    for (; at + kChains <= whole; at += kChains) {
#pragma GCC unroll 4
      for (int chain = 0; chain < kChains; ++chain) {
        if (chain * kDoubles * sizeof(T) % kCacheLine == 0)
          prefetch_line(later + (at + chain) * kDoubles);
        gather(chain, at + chain);
      }
    }
    prefetch_values(later + at * kDoubles, width - at * kDoubles);
    for (; at < whole; ++at) gather(0, at);
#pragma GCC unroll 8
    for (int k = 0; k < N; ++k) {
      double total = sum_lanes((totals[k][0] + totals[k][1]) + (totals[k][2] + totals[k][3]));
      for (Index j = whole * kDoubles; j < width; ++j) total += x[j] * sum(first + k)[j];
      out.values[first + k][0] = total;
      out.errors[first + k][0] = 0;
    }
  }

  DenseRows<T> rows_;
  SumsView sums_;
  Index length_;
  std::vector<Vec<double>> aligned_;
};

}  // namespace hingemix::pegasos
