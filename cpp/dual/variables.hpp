// The arrays of the dual problem that svm/_kernel/problem.py states.
#pragma once

#include "binding.hpp"
#include "simd.hpp"

namespace hingemix {

struct DualVariables {
  static constexpr int kBetaLine = 4, kResidualLine = 5;
  const double *target, *lower, *upper, *shift, *beta, *residual;
  // Variables before `split` are the first group, and any others the second.
  Index size, split;

  // `table` has one line for each of the six arrays, in their order above.
  DualVariables(const Matrix<const double>& table, Index split)
      : size(table.shape(1)), split(split) {
    require(table.shape(0) == 6 && split >= 0 && split <= size, "not a table of dual variables");
    const double* line = table.data();
    for (auto array : {&target, &lower, &upper, &shift, &beta, &residual})
      *array = line, line += size;
  }

  // The variables from `first` up to `end`, as a problem whose second group starts at `middle`.
  DualVariables part(Index first, Index middle, Index end) const {
    require(0 <= first && first < middle && middle <= end && end <= size,
            "not a run of the variables");
    DualVariables own = *this;
    for (auto array : {&own.target, &own.lower, &own.upper, &own.shift, &own.beta, &own.residual})
      *array += first;
    own.size = end - first, own.split = middle - first;
    return own;
  }

  int n_groups() const { return split < size ? 2 : 1; }
  Index begin(int group) const { return group ? split : 0; }
  Index end(int group) const { return group ? size : split; }
  bool can_rise(Index i) const { return beta[i] < upper[i]; }
  bool can_fall(Index i) const { return beta[i] > lower[i]; }
};

}  // namespace hingemix
