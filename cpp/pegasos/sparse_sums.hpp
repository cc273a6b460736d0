// The sums for sparse rows. A step costs what its row's stored values cost, whatever the width.
#pragma once

#include "single_steps.hpp"

namespace hingemix::pegasos {

// Works in place. The estimate is the exact product.
// Rows differ in length, so each loop over one ends in a mispredicted branch. A step has only one.
template <class T>
class SparseSums {
 public:
  SparseSums(SparseRows<T> rows, SumsView sums)
      : rows_(rows),
        sums_(sums),
        n_values_(rows.starts[rows.n_rows]),
        mean_length_(n_values_ / rows.n_rows) {}

  HINGEMIX_INLINE void estimate(const Index* visits, Index n_problems, double* out) const {
    prefetch_ahead(visits);
    for (Index k = 0; k < n_problems; ++k) out[k] = dot(k, visits[0]);
  }
  static double error(Index) { return 0; }

  // The last vector of values may run into the next rows, and those count as zeros.
  HINGEMIX_INLINE double dot(Index k, Index i) const {
    constexpr int lanes = std::min(4, kLanes<double>);
    using Terms = Vec<double, lanes>;
    const double* sum = sums_[k];
    const Index end = rows_.starts[i + 1];
    if (end + lanes > n_values_) return rows_.dot(i, sum);
    Terms total{}, values{}, gathered{}, positions{};
    const auto read = [&](Index at) __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int lane = 0; lane < lanes; ++lane) {
        values[lane] = rows_.values[at + lane];
        gathered[lane] = sum[rows_.columns[at + lane]];
        positions[lane] = lane;
      }
    };
    Index at = rows_.starts[i];
    for (; at + lanes < end; at += lanes) {
      read(at);
      total += values * gathered;
    }
    read(at);
    total += (positions < double(end - at) ? values : Terms{}) * gathered;
    return sum_lanes(total);
  }

  void add(Index k, Index i, double factor) { rows_.add_to(i, factor, sums_[k]); }

  HINGEMIX_INLINE void prefetch_ahead(const Index* visits) const {
    __builtin_prefetch(rows_.starts + visits[2 * kLookAhead]);
    const Index start = rows_.starts[visits[kLookAhead]];
    prefetch_values(rows_.values + start, mean_length_);
    prefetch_values(rows_.columns + start, mean_length_);
  }

 private:
  SparseRows<T> rows_;
  SumsView sums_;
  Index n_values_, mean_length_;
};

// For several problems: a float32 copy of the sums in which each column's values for all the
// problems share a cache line, so that one pass over a row estimates every product.
template <class T>
class InterleavedSums {
 public:
  // Whether the range is long enough for the copy to save time.
  static bool pays(const SparseRows<T>& rows, const StepRange& range) {
    const double values_read = double(rows.starts[rows.n_rows]) / rows.n_rows * range.visits.size();
    return range.sums.n_problems > 2 && values_read > 8.0 * rows.n_columns;
  }

  InterleavedSums(SparseRows<T> rows, SumsView sums)
      : rows_(rows), sums_(sums), exact_(rows, sums), columns_(rows.n_columns) {
    for (Index j = 0; j < rows.n_columns; ++j) {
      for (Index k = 0; k < sums.n_problems; ++k) copy(k, j);
    }
  }

  void estimate(const Index* visits, Index n_problems, double* out) {
    constexpr int lanes = kLanes<float>, parts = kMostProblems / lanes;
    exact_.prefetch_ahead(visits);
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
    relative_error_ = (count + 2) * 0x1p-23 * (row_size + kFloor);
    for (Index k = 0; k < n_problems; ++k) {
      const double value = products[k / lanes][k % lanes];
      // NaN decides no step, which sends a product that overflowed to the exact path.
      out[k] = std::isfinite(value) ? value : NAN;
    }
  }
  double error(Index k) const { return relative_error_ * (largest_[k] + kFloor); }

  double dot(Index k, Index i) const { return exact_.dot(k, i); }

  void add(Index k, Index i, double factor) {
    exact_.add(k, i, factor);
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
  SparseSums<T> exact_;
  std::vector<Column> columns_;
  double largest_[kMostProblems] = {}, relative_error_ = 0;
};

}  // namespace hingemix::pegasos
