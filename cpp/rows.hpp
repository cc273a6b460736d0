// One view of the rows of a dense or CSR matrix, so that no solver needs a sparse twin.
// A loop is a template over the storage, and `Rows::visit` picks the instance once per call.
#pragma once

#include <variant>

#include "binding.hpp"
#include "simd.hpp"

namespace hingemix {

template <class T>
struct DenseRows {
  using Value = T;
  static constexpr bool kSparse = false;
  const T* values;
  Index n_rows, n_columns;

  const T* row(Index i) const { return values + i * n_columns; }

  // Calls visit(column, value) for each stored value of row i.
  template <class Visit>
  void for_each(Index i, Visit visit) const {
    const T* x = row(i);
    for (Index j = 0; j < n_columns; ++j) visit(j, x[j]);
  }

  double dot(Index i, const double* w) const {
    constexpr int lanes = kLanes<double>;
    const T* x = row(i);
    Vec<double> sums[4] = {};
    Index j = 0;
    for (; j + 4 * lanes <= n_columns; j += 4 * lanes) {
      for (int k = 0; k < 4; ++k)
        sums[k] += load_as<double>(x + j + k * lanes) * load(w + j + k * lanes);
    }
    for (; j + lanes <= n_columns; j += lanes) sums[0] += load_as<double>(x + j) * load(w + j);
    double sum = sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    for (; j < n_columns; ++j) sum += x[j] * w[j];
    return sum;
  }

  // w += factor * row i
  void add_to(Index i, double factor, double* w) const {
    constexpr int lanes = kLanes<double>;
    const T* x = row(i);
    const Index length = n_columns;
    Index j = 0;
    for (; j + lanes <= length; j += lanes)
      store(w + j, load(w + j) + factor * load_as<double>(x + j));
    for (; j < length; ++j) w[j] += factor * x[j];
  }

  double squared_norm(Index i) const {
    const T* x = row(i);
    Vec<double> sums{};
    Index j = 0;
    for (; j + kLanes<double> <= n_columns; j += kLanes<double>) {
      const Vec<double> part = load_as<double>(x + j);
      sums += part * part;
    }
    double sum = sum_lanes(sums);
    for (; j < n_columns; ++j) sum += double(x[j]) * x[j];
    return sum;
  }

  void prefetch(Index i) const { prefetch_bytes(row(i), n_columns * sizeof(T)); }
};

// Columns are sorted and distinct within a row.
template <class T>
struct SparseRows {
  using Value = T;
  static constexpr bool kSparse = true;
  const T* values;
  const std::int32_t* columns;
  const Index* starts;
  Index n_rows, n_columns;

  template <class Visit>
  void for_each(Index i, Visit visit) const {
    for (Index at = starts[i], end = starts[i + 1]; at < end; ++at) visit(columns[at], values[at]);
  }

  double dot(Index i, const double* w) const {
    double sums[4] = {};
    Index at = starts[i];
    const Index end = starts[i + 1];
    for (; at + 4 <= end; at += 4) {
      for (int k = 0; k < 4; ++k) sums[k] += values[at + k] * w[columns[at + k]];
    }
    for (; at < end; ++at) sums[0] += values[at] * w[columns[at]];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  void add_to(Index i, double factor, double* w) const {
    for_each(i, [=](Index j, T value) { w[j] += factor * value; });
  }

  double squared_norm(Index i) const {
    double sum = 0;
    for_each(i, [&](Index, double value) { sum += value * value; });
    return sum;
  }

  void prefetch(Index i) const {
    const Index count = starts[i + 1] - starts[i];
    prefetch_bytes(values + starts[i], count * sizeof(T));
    prefetch_bytes(columns + starts[i], count * sizeof(std::int32_t));
  }
};

struct Rows {
  std::variant<DenseRows<std::uint8_t>, DenseRows<float>, DenseRows<double>,
               SparseRows<std::uint8_t>, SparseRows<float>, SparseRows<double>>
      storage;
  // Keeps the viewed arrays alive.
  std::vector<nb::ndarray<nb::ro>> arrays;

  template <class Visit>
  auto visit(Visit visitor) const {
    return std::visit(visitor, storage);
  }
  Index n_rows() const {
    return visit([](const auto& rows) { return rows.n_rows; });
  }
  Index n_columns() const {
    return visit([](const auto& rows) { return rows.n_columns; });
  }
};

}  // namespace hingemix
