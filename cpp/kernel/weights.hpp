// The weights of a product, without their zeros. Most support vectors of an ensemble, or of a model
// of many classes, play no part in most of its outputs.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "binding.hpp"
#include "simd.hpp"

namespace hingemix {

struct Weight {
  Index row;
  double factor;
};

// Rows are asked for in groups of kGroup.
template <int kGroup>
class NonZeroWeights {
 public:
  // `weights` has a line for each output.
  explicit NonZeroWeights(const Matrix<const double>& weights)
      : n_groups_((weights.shape(1) + kGroup - 1) / kGroup) {
    const Index n_rows = weights.shape(1);
    for (Index m = 0; m < Index(weights.shape(0)); ++m) {
      const double* line = weights.data() + m * n_rows;
      for (Index first = 0; first < n_rows; first += kGroup) {
        starts_.push_back(entries_.size());
        for (Index i = first; i < std::min(first + kGroup, n_rows); ++i) {
          if (line[i] != 0) entries_.push_back({i, line[i]});
        }
      }
    }
    starts_.push_back(entries_.size());
  }

  // `first_row` starts a group, and `end_row` ends one.
  std::span<const Weight> between(Index output, Index first_row, Index end_row) const {
    const Index* starts = starts_.data() + output * n_groups_;
    return {entries_.data() + starts[first_row / kGroup],
            entries_.data() + starts[(end_row + kGroup - 1) / kGroup]};
  }

 private:
  Index n_groups_;
  std::vector<Weight> entries_;
  std::vector<Index> starts_;
};

}  // namespace hingemix
