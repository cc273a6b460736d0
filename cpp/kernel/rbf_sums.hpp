// Weighted sums of float32 RBF values, which update a solver's residuals.
//
// With few features, finishing a value and adding it in float64 take as long as its dot product.
// Two things shorten that. The kernel is exp(-g |x|^2) exp(g (2 x.z - |z|^2)), and the first factor
// goes into the row's weight. And a few rows are added in float32 before their sum is widened.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "kernel/tile.hpp"

namespace hingemix {

// Rows are added in float32 in groups of this many. svm/_kernel/arithmetic.py bounds that error.
inline constexpr int kRowsPerFloatSum = 12;

class RbfSums {
  static constexpr int kStep = kLanes<float>, kWidth = kTileVectors * kStep;
  // A longer row keeps its factor, and takes whole distances, so that it meets its copy at zero.
  static constexpr double kLargestExponent = 16;
  // A group's weights are scaled to about 2 to this power, so no sum is subnormal or overflows.
  static constexpr int kWeightExponent = 80;

 public:
  // For the rows with these weights and squared norms.
  RbfSums(double gain, std::span<const double> weights, const float* norms)
      : scale_(binary_scale<float>(2 * gain)), rows_(weights.size()) {
    for (Index top = 0; top < std::ssize(rows_); top += kRowsPerFloatSum) {
      const Index end = std::min<Index>(rows_.size(), top + kRowsPerFloatSum);
      double largest = std::ldexp(std::numeric_limits<double>::min(), kWeightExponent);
      for (Index i = top; i < end; ++i) largest = std::max(largest, std::abs(weights[i]));
      const double unit = std::ldexp(1.0, std::ilogb(largest) - kWeightExponent);
      units_.push_back(unit);
      for (Index i = top; i < end; ++i) {
        // Both factors must have the same gain, so this one is taken from the rounded scale.
        const double exponent = 0.5 * std::numbers::ln2 * scale_ * norms[i];
        const bool is_long = !(exponent <= kLargestExponent);
        rows_[i] = {float(weights[i] / unit * (is_long ? 1 : std::exp(-exponent))), norms[i],
                    is_long};
      }
    }
  }

  // Adds the rows from `top`, which starts a group, to `bottom`. `products` has kWidth for each.
  HINGEMIX_INLINE void add(Index top, Index bottom, const float* products, const float* norms,
                           double* out) const {
    Vec<float> half_norms[kTileVectors];
    for_each_sum<1>([&](int, int v) { half_norms[v] = 0.5f * load(norms + v * kStep); });
    for (; top < bottom; top += kRowsPerFloatSum) {
      Vec<float> sums[kTileVectors] = {};
      for (Index i = top; i < std::min(bottom, top + kRowsPerFloatSum); ++i, products += kWidth) {
        const Row& row = rows_[i];
        Vec<float> x[kTileVectors];
        if (row.is_long) [[unlikely]] {
          for_each_sum<1>([&](int, int v) {
            const Vec<float> dot = load(products + v * kStep);
            x[v] = -0.5f * squared_distance<float>(dot, row.norm, 2 * half_norms[v]);
          });
        } else {
          for_each_sum<1>([&](int, int v) { x[v] = load(products + v * kStep) - half_norms[v]; });
        }
        exp_vectors<float>(x, scale_);
        for_each_sum<1>([&](int, int v) { sums[v] += row.weight * x[v]; });
      }
      alignas(kCacheLine) float narrow[kWidth];
      for_each_sum<1>([&](int, int v) { store(narrow + v * kStep, sums[v]); });
      const double unit = units_[top / kRowsPerFloatSum];
      HINGEMIX_UNROLL for (int j = 0; j < kWidth; j += kLanes<double>)
          store(out + j, load(out + j) + unit * load_as<double>(narrow + j));
    }
  }

 private:
  struct Row {
    float weight, norm;
    bool is_long;
  };

  float scale_;
  std::vector<Row> rows_;
  std::vector<double> units_;
};

}  // namespace hingemix
