// The sums for sparse rows. A step costs what its row's stored values cost, whatever the width.
#pragma once

#include "loop.hpp"

namespace hingemix::pegasos {

template <class T>
HINGEMIX_INLINE void prefetch_ahead(const SparseRows<T>& rows, const Index* visits) {
  __builtin_prefetch(rows.starts + visits[2 * kLookAhead]);
  const Index i = visits[kLookAhead], start = rows.starts[i], count = rows.starts[i + 1] - start;
  prefetch_values(rows.values + start, count);
  prefetch_values(rows.columns + start, count);
}

// Works in place. The estimate is the exact product.
template <class T>
struct SparseSums {
  static constexpr Index kBlock = 1;
  SparseRows<T> rows;
  SumsView sums;

  HINGEMIX_INLINE void estimate(const Index* visits, Estimates<kBlock>& out) const {
    prefetch_ahead(rows, visits);
    for (Index k = 0; k < sums.n_problems; ++k) {
      out.values[k][0] = dot(k, visits[0]);
      out.errors[k][0] = 0;
    }
    out.norms[0] = 0;
  }
  double dot(Index k, Index i) const { return rows.dot(i, sums[k]); }
  void add(Index k, Index i, double factor) { rows.add_to(i, factor, sums[k]); }
};

// For several problems: a float32 copy of the sums in which each column's values for all the
// problems share a cache line, so that one pass over a row estimates every product.
template <class T>
class InterleavedSums {
 public:
  static constexpr Index kBlock = 1;

  // Whether the stretch is long enough to repay making the copy.
  static bool pays(const SparseRows<T>& rows, const Stretch& stretch) {
    const double values_read =
        double(rows.starts[rows.n_rows]) / rows.n_rows * stretch.visits.size();
    return stretch.sums.n_problems > 2 && values_read > 8.0 * rows.n_columns;
  }

  InterleavedSums(SparseRows<T> rows, SumsView sums)
      : rows_(rows), sums_(sums), columns_(rows.n_columns) {
    for (Index j = 0; j < rows.n_columns; ++j) {
      for (Index k = 0; k < sums.n_problems; ++k) copy(k, j);
    }
  }

  void estimate(const Index* visits, Estimates<kBlock>& out) const {
    constexpr int lanes = kLanes<float>, parts = kMostProblems / lanes;
    prefetch_ahead(rows_, visits);
    const Index i = visits[0];
    Vec<float> products[parts] = {};
    double row_size = 0;
    rows_.for_each(i, [&](Index j, T value) {
#pragma GCC unroll 4
      for (int part = 0; part < parts; ++part)
        products[part] += float(value) * load(columns_[j].values + part * lanes);
      row_size += std::abs(double(value));
    });
    // Each term is rounded at most count + 2 times; the floors cover numbers that underflow.
    const Index count = rows_.starts[i + 1] - rows_.starts[i];
    const double error = (count + 2) * 0x1p-23 * (row_size + kFloor);
    for (Index k = 0; k < sums_.n_problems; ++k) {
      const double value = products[k / lanes][k % lanes];
      // NaN settles no step, which sends a product that overflowed to the exact path.
      out.values[k][0] = std::isfinite(value) ? value : NAN;
      out.errors[k][0] = error * (largest_[k] + kFloor);
    }
    out.norms[0] = 0;
  }

  double dot(Index k, Index i) const { return rows_.dot(i, sums_[k]); }

  void add(Index k, Index i, double factor) {
    rows_.add_to(i, factor, sums_[k]);
    rows_.for_each(i, [&](Index j, T) { copy(k, j); });
  }

 private:
  static constexpr double kFloor = 1e-18;

  struct alignas(kCacheLine) Column {
    float values[kMostProblems];
  };

  void copy(Index k, Index j) {
    columns_[j].values[k] = sums_[k][j];
    largest_[k] = std::max(largest_[k], std::abs(sums_[k][j]));
  }

  SparseRows<T> rows_;
  SumsView sums_;
  std::vector<Column> columns_;
  double largest_[kMostProblems] = {};
};

}  // namespace hingemix::pegasos
