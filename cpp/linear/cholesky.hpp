// The Cholesky factorisation U'U. SciPy's holds the GIL, so classes could not be solved side by
// side, and gives up on a matrix that rounding has made indefinite.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>

#include "binding.hpp"
#include "simd.hpp"

namespace hingemix::linear {

// U is kept in panels of kWidth columns, each as deep as its last column needs, and is padded with
// the identity to a whole number of panels.
class Cholesky {
 public:
  static constexpr Index kStep = kLanes<double>, kVectors = 3, kWidth = kVectors * kStep;
  static constexpr Index kTileRows = std::max<Index>(kStep, 3);
  // A pivot below this share of its diagonal entry is rounding noise, and is raised to it.
  static constexpr double kLeastPivot = 1e-14;

  explicit Cholesky(Index order) : order_(order), n_panels_((order + kWidth - 1) / kWidth) {
    require(order > 0 && order <= 1 << 16, "the order is out of range");
    lines_.reset(new Line[offset(n_panels_) / kStep]);
    inverses_.resize(n_panels_ * kWidth);
  }

  Index order() const { return order_; }
  bool is_done() const { return done_ == n_panels_; }
  void restart() { done_ = 0; }

  // Goes on until `columns` columns of matrix + diag(shift) are done. Reads the upper triangle.
  void factorise(const double* matrix, const double* shift, Index columns) {
    for (; done_ < n_panels_ && done_ * kWidth < columns; ++done_) {
      copy_panel(matrix, shift);
      for (Index row = 0; row < (done_ + 1) * kWidth; row += kTileRows) {
        subtract_rows_above(row);
        eliminate(row);
      }
    }
  }

  void solve(double* right) const {
    std::vector<double> x(n_panels_ * kWidth);
    std::copy_n(right, order_, x.begin());
    for (Index first = 0; first < order_; first += kWidth) forward(first, x.data());
    for (Index p = n_panels_ - 1; p >= 0; --p) backward(p * kWidth, x.data());
    std::copy_n(x.begin(), order_, right);
  }

 private:
  struct alignas(kVectorBytes) Line {
    double values[kStep];
  };

  static Index offset(Index panel) { return panel * (panel + 1) / 2 * kWidth * kWidth; }
  double* at(Index row, Index column) const {
    return reinterpret_cast<double*>(lines_.get()) + offset(column / kWidth) + row * kWidth +
           column % kWidth;
  }

  void copy_panel(const double* matrix, const double* shift) {
    const Index first = done_ * kWidth, last = std::min(order_, first + kWidth);
    for (Index row = 0; row < first + kWidth; ++row) {
      double* target = at(row, first);
      if (row < first && last == first + kWidth) {
        std::memcpy(target, matrix + row * order_ + first, kWidth * sizeof(double));
        continue;
      }
      std::fill_n(target, kWidth, 0.0);
      for (Index j = std::max(row, first); j < last; ++j)
        target[j - first] = matrix[row * order_ + j];
      if (row < first) continue;
      target[row - first] += row < order_ ? shift[row] : 1;
      diagonal_[row - first] = target[row - first];
    }
  }

  void subtract_rows_above(Index row) {
    const double *left = at(0, row), *right = at(0, done_ * kWidth);
    double* tile = at(row, done_ * kWidth);
    Vec<double> sums[kTileRows][kVectors] = {};
    for (Index k = 0; k < row; ++k, left += kWidth, right += kWidth) {
      __builtin_prefetch(left + 16 * kWidth);
#pragma GCC unroll 8
      for (Index r = 0; r < kTileRows; ++r) {
        for (Index v = 0; v < kVectors; ++v) sums[r][v] += left[r] * load(right + v * kStep);
      }
    }
#pragma GCC unroll 8
    for (Index r = 0; r < kTileRows; ++r) {
      for (Index v = 0; v < kVectors; ++v) {
        double* target = tile + r * kWidth + v * kStep;
        store(target, load(target) - sums[r][v]);
      }
    }
  }

  // Finishes the rows of one tile, one after the other.
  void eliminate(Index top) {
    const Index first = done_ * kWidth;
    for (Index row = top; row < top + kTileRows; ++row) {
      double* target = at(row, first);
      for (Index above = top; above < row; ++above) add(-*at(above, row), at(above, first), target);
      if (row >= first) {
        const double least = std::max(kLeastPivot * diagonal_[row - first], 1e-200);
        inverses_[row] = 1 / std::sqrt(std::max(std::abs(target[row - first]), least));
        std::fill(target, target + row - first + 1, 0.0);
      }
      for (Index j = 0; j < kWidth; j += kStep)
        store(target + j, inverses_[row] * load(target + j));
    }
  }

  static void add(double factor, const double* source, double* target) {
    for (Index j = 0; j < kWidth; j += kStep)
      store(target + j, load(target + j) + factor * load(source + j));
  }

  // The stored diagonal and everything below it are zero, so whole rows of a panel can be used.
  void forward(Index first, double* x) const {
    double part[kWidth];
    std::copy_n(x + first, kWidth, part);
    for (Index row = 0; row < first; ++row) add(-x[row], at(row, first), part);
    for (Index row = first; row < first + kWidth; ++row) {
      x[row] = part[row - first] * inverses_[row];
      add(-x[row], at(row, first), part);
    }
  }

  void backward(Index first, double* x) const {
    for (Index row = first + kWidth - 1; row >= 0; --row) {
      Vec<double> sum{};
      for (Index j = 0; j < kWidth; j += kStep)
        sum += load(at(row, first) + j) * load(x + first + j);
      x[row] -= sum_lanes(sum);
      if (row >= first) x[row] *= inverses_[row];
    }
  }

  Index order_, n_panels_, done_ = 0;
  std::unique_ptr<Line[]> lines_;
  std::vector<double> inverses_;
  double diagonal_[kWidth] = {};
};

}  // namespace hingemix::linear
