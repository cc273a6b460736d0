// A range of Pegasos steps for several one-vs-rest problems that visit the same rows.
// svm/_pegasos/solver.py derives the form used here: add the row to v when y v.x < lamda (t - 1).
//
// A step needs only that comparison, so a cheap estimate of v.x decides it unless the threshold
// lies within the estimate's error bound. The iterates are those of the exact product either way.
// Each way of keeping the sums v offers such estimates, and:
//
//   dot(k, i)               the exact product of row i for problem k
//   add(k, i, factor)       v += factor * row i
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "fetch.hpp"
#include "rows.hpp"

namespace hingemix::pegasos {

inline constexpr int kMostProblems = 16;

// One vector for each problem: a value for each column, and then one for the intercept.
struct SumsView {
  double* values;
  Index n_problems, n_columns;

  double* operator[](Index k) const { return values + k * (n_columns + 1); }
};

struct StepRange {
  std::span<const Index> visits;
  Index steps_done;
  const std::int32_t* codes;
  Index first_class;
  const double* weights;  // Null when all are 1.
  double lamda;
  double bias_square;  // The square of the constant feature; 0 without an intercept.
  SumsView sums;
  SumsView timed_sums;  // Its values are null without averaging.

  // The constant feature's term in v.x.
  double bias(Index k) const { return bias_square * sums[k][sums.n_columns]; }
  double weight(Index i) const { return weights ? weights[i] : 1; }

  // Row 0 follows the last step, so that looking ahead needs no test.
  std::vector<Index> padded_visits(Index padding) const {
    std::vector<Index> padded;
    padded.reserve(visits.size() + padding);
    padded.assign(visits.begin(), visits.end());
    padded.resize(visits.size() + padding);
    return padded;
  }
};

// What problem k does when row i has too small a margin, after `done` steps.
template <class View, class Sums>
HINGEMIX_INLINE void add_row(const View& rows, const StepRange& range, Sums& sums, Index k, Index i,
                             double sign, double done) {
  const double factor = sign * range.weight(i);
  sums.add(k, i, factor);
  range.sums[k][rows.n_columns] += factor;
  if (range.timed_sums.values) {
    rows.add_to(i, factor * done, range.timed_sums[k]);
    range.timed_sums[k][rows.n_columns] += factor * done;
  }
}

}  // namespace hingemix::pegasos
