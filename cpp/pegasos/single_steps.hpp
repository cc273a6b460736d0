// Takes a range of steps, one step at a time. The sums offer:
//
//   estimate(visits, n_problems, out)   sets out[k] near the product of row visits[0]; it also
//                                       prefetches the rows that follow, up to 2 kLookAhead further
//   error(k)                            how far off that may be
#pragma once

#include "step_range.hpp"

namespace hingemix::pegasos {

template <class View, class Sums, class Count>
void take_single_steps(const View rows, const StepRange range, Sums& sums, const Count n_problems) {
  // A branch on the label would be mispredicted for half of the rows.
  static constexpr double kSigns[] = {-1, 1};
  const std::vector<Index> padded = range.padded_visits(2 * kLookAhead);
  const Index* visits = padded.data();
  double done = range.steps_done;
  for (const Index* end = visits + range.visits.size(); visits < end; ++visits, ++done) {
    const Index i = visits[0], own_class = range.codes[i] - range.first_class;
    __builtin_prefetch(range.codes + visits[kLookAhead]);
    // The first step starts from zero, whose margin is always too small.
    const double threshold = done == 0 ? INFINITY : range.lamda * done;
    double estimates[kMostProblems];
    sums.estimate(visits, n_problems, estimates);
    for (Index k = 0; k < n_problems; ++k) {
      const double sign = kSigns[k == own_class], bias = sign * range.bias(k);
      if (sign * estimates[k] - sums.error(k) + bias >= threshold) continue;
      const bool surely_below = sign * estimates[k] + sums.error(k) + bias < threshold;
      if (surely_below || !(sign * sums.dot(k, i) + bias >= threshold))
        add_row(rows, range, sums, k, i, sign, done);
    }
  }
}

// On short rows the loops over problems cost as much as the product, so one problem is a case of
// its own.
template <class View, class Sums>
void take_single_steps(const View& rows, const StepRange& range, Sums sums) {
  if (range.sums.n_problems == 1)
    return take_single_steps(rows, range, sums, std::integral_constant<Index, 1>{});
  take_single_steps(rows, range, sums, range.sums.n_problems);
}

}  // namespace hingemix::pegasos
