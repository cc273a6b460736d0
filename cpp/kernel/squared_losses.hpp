// The squared losses of a kernel machine on centres, and their gradients: svm/_nystroem/passes.py.
//
// The centres are grouped by class, and the coefficients lie as in svm/_kernel/model.py. A row
// takes part in each pair that has its class. Regression has one group and one problem.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "binding.hpp"
#include "buffer.hpp"

namespace hingemix {

// The function at which a pass is made, its rows' targets, and where its results are added.
struct LossArrays {
  Matrix<const double> coefficients;
  Vector<const double> intercepts;
  // The centres of group g are those from edges[g] up to edges[g + 1].
  Vector<const Index> edges;
  double epsilon;
  // For each row: its class or target, and the factor of its loss.
  Vector<const double> y, costs;
  // By side, line and centre: the sum of multiplier * kernel. Side 0 has the rows whose decision
  // is too low, and side 1 those whose decision is too high.
  Vector<double> pulls;
  // By problem and side: the loss, the sum of the multipliers, and the number of rows.
  Vector<double> totals;
  // For each row, whether it has any loss.
  Vector<bool> is_active;
};

template <class T>
class SquaredLosses {
  static constexpr int lanes = kLanes<T>;

 public:
  // Each row of kernel values must be followed by a vector of finite values, which are not used.
  SquaredLosses(const LossArrays& arrays, Index n_centres, Index n_rows)
      : arrays_(arrays),
        edges_(arrays.edges.data()),
        n_groups_(Index(arrays.edges.size()) - 1),
        n_lines_(arrays.coefficients.shape(0)),
        n_centres_(n_centres),
        stride_(round_up(n_centres, lanes) + lanes),
        coefficients_(n_lines_ * stride_),
        pulls_(2 * n_lines_ * stride_) {
    const Index n_problems = std::max<Index>(1, n_groups_ * (n_groups_ - 1) / 2);
    require(n_groups_ >= 1 && n_lines_ == std::max<Index>(1, n_groups_ - 1) &&
                Index(arrays.coefficients.shape(1)) == n_centres && edges_[0] == 0 &&
                edges_[n_groups_] == n_centres && std::is_sorted(edges_, edges_ + n_groups_ + 1) &&
                Index(arrays.intercepts.size()) == n_problems &&
                Index(arrays.totals.size()) == 6 * n_problems &&
                Index(arrays.pulls.size()) == 2 * n_lines_ * n_centres &&
                Index(arrays.y.size()) == n_rows && Index(arrays.costs.size()) == n_rows &&
                Index(arrays.is_active.size()) == n_rows,
            "shapes differ");
    for (Index i = 0; n_groups_ > 1 && i < n_rows; ++i)
      require(arrays.y(i) >= 0 && arrays.y(i) < n_groups_, "a class is out of range");
    std::fill_n(coefficients_.data(), n_lines_ * stride_, T(0));
    std::fill_n(pulls_.data(), 2 * n_lines_ * stride_, T(0));
    for (Index line = 0; line < n_lines_; ++line)
      std::copy_n(&arrays.coefficients(line, 0), n_centres, &coefficients_[line * stride_]);
    for (int lane = 0; lane < lanes; ++lane) lane_numbers_[lane] = T(lane);
  }

  void add_row(Index i, const T* kernel) {
    arrays_.is_active(i) = n_groups_ == 1 ? add_target(i, kernel) : add_pairs(i, kernel);
    if (++n_pending_ == kRowsPerSum) flush();
  }

  // Moves the sums in T to those in float64. Call it after the last row.
  void flush() {
    for (Index line = 0; line < 2 * n_lines_; ++line) {
      double* out = arrays_.pulls.data() + line * n_centres_;
      T* pending = &pulls_[line * stride_];
      for (Index j = 0; j < n_centres_; ++j) out[j] += pending[j];
      std::fill_n(pending, stride_, T(0));
    }
    n_pending_ = 0;
  }

 private:
  static constexpr Index kRowsPerSum = 128;

  bool add_target(Index i, const T* kernel) {
    const double error = (arrays_.y(i) - arrays_.intercepts(0)) - dot(kernel, 0, 0);
    const double excess = std::abs(error) - arrays_.epsilon;
    if (excess <= 0) return false;
    const int side = error < 0;
    add_pull(kernel, side, 0, 0, count(0, side, arrays_.costs(i), excess));
    return true;
  }

  bool add_pairs(Index i, const T* kernel) {
    const Index own = Index(arrays_.y(i));
    bool has_loss = false;
    for (Index line = 0; line < n_lines_; ++line) {
      const int side = line < own;
      const Index other = line + !side, other_line = own - side;
      const Index first = std::min(own, other), second = std::max(own, other);
      const Index pair = first * (2 * n_groups_ - first - 1) / 2 + second - first - 1;
      const double decision =
          dot(kernel, line, own) + dot(kernel, other_line, other) + arrays_.intercepts(pair);
      const double excess = side ? 1 + decision : 1 - decision;
      if (excess <= 0) continue;
      const T multiplier = count(pair, side, arrays_.costs(i), excess);
      add_pull(kernel, side, line, own, multiplier);
      add_pull(kernel, side, other_line, other, multiplier);
      has_loss = true;
    }
    return has_loss;
  }

  // Adds a row to a problem's totals, and returns its multiplier.
  T count(Index problem, int side, double cost, double excess) {
    double* totals = arrays_.totals.data() + 3 * (2 * problem + side);
    totals[0] += cost * excess * excess;
    totals[1] += 2 * cost * excess;
    totals[2] += 1;
    return T(2 * cost * excess);
  }

  // The values from j up to `end`, which are fewer than a vector, followed by zeros.
  HINGEMIX_INLINE Vec<T> rest(const T* kernel, Index j, Index end) const {
    return lane_numbers_ < T(end - j) ? load(kernel + j) : Vec<T>{};
  }

  HINGEMIX_INLINE double dot(const T* kernel, Index line, Index group) const {
    const T* beta = &coefficients_[line * stride_];
    const Index end = edges_[group + 1];
    Index j = edges_[group];
    Vec<T> sums[4] = {};
    for (; j + 4 * lanes <= end; j += 4 * lanes) {
      for (int v = 0; v < 4; ++v)
        sums[v] += load(kernel + j + v * lanes) * load(beta + j + v * lanes);
    }
    for (; j + lanes <= end; j += lanes) sums[0] += load(kernel + j) * load(beta + j);
    sums[1] += rest(kernel, j, end) * load(beta + j);
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

  HINGEMIX_INLINE void add_pull(const T* kernel, int side, Index line, Index group, T multiplier) {
    T* out = &pulls_[(side * n_lines_ + line) * stride_];
    const Index end = edges_[group + 1];
    Index j = edges_[group];
#pragma GCC unroll 4
    for (; j + lanes <= end; j += lanes)
      store(out + j, load(out + j) + multiplier * load(kernel + j));
    store(out + j, load(out + j) + multiplier * rest(kernel, j, end));
  }

  const LossArrays& arrays_;
  const Index* edges_;
  Index n_groups_, n_lines_, n_centres_, stride_, n_pending_ = 0;
  Buffer<T> coefficients_, pulls_;
  Vec<T> lane_numbers_;
};

}  // namespace hingemix
