// Passes over all the dual variables: how far they are from optimal, and which are the worst.
#include <nanobind/stl/array.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "dual/variables.hpp"

namespace hingemix {
namespace {

using Doubles = Vec<double>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Calls visit(read) for each vector of a group. The last is padded with zeros, which stand for a
// variable that is fixed at zero.
template <class Visit>
void for_each_vector(const DualVariables& dual, int group, Visit visit) {
  Index at = dual.begin(group);
  const Index end = dual.end(group);
  for (; at + kLanes<double> <= end; at += kLanes<double>)
    visit([at](const double* array) { return load(array + at); });
  visit([at, end](const double* array) {
    double tail[kLanes<double>] = {};
    std::copy(array + at, array + end, tail);
    return load(tail);
  });
}

struct Thresholds {
  // The highest residual that may rise, the lowest that may fall, and the multiplier between them.
  double high, low, level;
};

Thresholds thresholds(const DualVariables& dual, int group) {
  const Doubles none = broadcast(-kInfinity), zero{};
  Doubles high = none, minus_low = none, free_sum{}, free_count{};
  for_each_vector(dual, group, [&](auto read) {
    const Doubles beta = read(dual.beta), residual = read(dual.residual);
    const auto rises = beta<read(dual.upper), falls = beta> read(dual.lower);
    high = lane_max(high, rises ? residual : none);
    minus_low = lane_max(minus_low, falls ? -residual : none);
    free_sum += rises ? (falls ? residual : zero) : zero;
    free_count += rises ? (falls ? broadcast(1.0) : zero) : zero;
  });
  Thresholds found{max_lanes(high), -max_lanes(minus_low), 0};
  if (const double count = sum_lanes(free_count); count > 0) {
    found.level = sum_lanes(free_sum) / count;
  } else if (std::isfinite(found.high)) {
    found.level = std::isfinite(found.low) ? (found.high + found.low) / 2 : found.high;
  } else if (std::isfinite(found.low)) {
    found.level = found.low;
  }
  return found;
}

// (KKT violation, primal, dual, squared norm of beta, each group's multiplier)
auto survey_of(const DualVariables& dual) {
  double violation = 0;
  std::array<double, 2> levels{};
  Doubles objective{}, gap{}, squares{};
  for (int group = 0; group < dual.n_groups(); ++group) {
    const Thresholds found = thresholds(dual, group);
    violation = std::max(violation, found.high - found.low);
    levels[group] = found.level;
    for_each_vector(dual, group, [&](auto read) {
      const Doubles beta = read(dual.beta), residual = read(dual.residual);
      const Doubles shift = read(dual.shift), lower = read(dual.lower), upper = read(dual.upper);
      // A variable's share of the gap is what it would gain by moving alone, the model held fixed.
      const Doubles slope = residual - found.level;
      const Doubles bound = slope > 0 ? upper : lower;
      const Doubles best =
          shift > 0 ? lane_min(lane_max(beta + slope / shift, lower), upper) : bound;
      const Doubles move = best - beta;
      gap += move * (slope - 0.5 * shift * move);
      objective += beta * (read(dual.target) + residual);
      squares += beta * beta;
    });
  }
  const double value = sum_lanes(objective) / 2;
  return std::tuple{violation, value + sum_lanes(gap), value, sum_lanes(squares), levels};
}

auto survey(Matrix<const double> table, Index split) {
  return survey_of(DualVariables(table, split));
}

// Problem p has the variables from starts[p] on, with any second group from splits[p] on. Its
// column of `out` has its violation, primal, dual, and the levels of its first and last group.
void survey_each(Matrix<const double> table, Vector<const Index> starts, Vector<const Index> splits,
                 Matrix<double> out) {
  require(starts.size() == splits.size() + 1 && out.shape(0) == 5 && out.shape(1) == splits.size(),
          "shapes differ");
  const DualVariables all(table, table.shape(1));
  for (Index p = 0; p < Index(splits.size()); ++p) {
    const DualVariables own = all.part(starts(p), splits(p), starts(p + 1));
    const auto [violation, primal, dual, squares, levels] = survey_of(own);
    const std::array column{violation, primal, dual, levels[0], levels[own.n_groups() - 1]};
    for (int line = 0; line < 5; ++line) out(line, p) = column[line];
  }
}

// Appends the `count` variables of the highest score; minus infinity rules a variable out.
template <class Score>
Index* append_best(Index begin, Index end, Index count, Score score, Index* out) {
  std::vector<std::pair<double, Index>> kept;
  kept.reserve(3 * count);
  double bar = -kInfinity;
  const auto trim = [&] {
    if (std::ssize(kept) <= count) return;
    std::nth_element(kept.begin(), kept.begin() + count - 1, kept.end());
    kept.resize(count);
    bar = -kept.back().first;
  };
  for (Index i = begin; i < end; ++i) {
    if (const double value = score(i); value > bar) [[unlikely]] {
      kept.emplace_back(-value, i);
      if (std::ssize(kept) == 3 * count) trim();
    }
  }
  trim();
  for (const auto& entry : kept) *out++ = entry.second;
  return out;
}

// Fills `out` with the variables keenest to rise and to fall, sorted; returns how many there are.
Index worst_violators(Matrix<const double> table, Index split, Vector<Index> out) {
  const DualVariables dual(table, split);
  const Index each = out.size() / (2 * dual.n_groups());
  require(each > 0, "there is no room for a violating pair");
  // A table in place of a branch, because the signs of the variables come in no order.
  constexpr double barred[2] = {-kInfinity, 0};
  const auto rising = [&](Index i) { return barred[dual.can_rise(i)] + dual.residual[i]; };
  const auto falling = [&](Index i) { return barred[dual.can_fall(i)] - dual.residual[i]; };
  Index* end = out.data();
  for (int group = 0; group < dual.n_groups(); ++group) {
    end = append_best(dual.begin(group), dual.end(group), each, rising, end);
    end = append_best(dual.begin(group), dual.end(group), each, falling, end);
  }
  std::sort(out.data(), end);
  return std::unique(out.data(), end) - out.data();
}

// Fills `out` with the variables that are free or within `slack` of a violating pair; returns how
// many there are.
Index unsettled(Matrix<const double> table, Index split, double slack, Vector<Index> out) {
  const DualVariables dual(table, split);
  require(Index(out.size()) == dual.size, "lengths differ");
  Index count = 0;
  for (int group = 0; group < dual.n_groups(); ++group) {
    const Thresholds found = thresholds(dual, group);
    for (Index i = dual.begin(group); i < dual.end(group); ++i) {
      out.data()[count] = i;
      const bool rises = dual.can_rise(i) & (dual.residual[i] >= found.low - slack);
      const bool falls = dual.can_fall(i) & (dual.residual[i] <= found.high + slack);
      count += rises | falls;
    }
  }
  return count;
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  // These two take a few microseconds, less than handing over the GIL would.
  module.def("survey_dual", &survey, exact, nb::arg());
  module.def("unsettled_variables", &unsettled, exact, nb::arg(), nb::arg(), exact);
  module.def("survey_each", &survey_each, exact, exact, exact, exact, ReleaseGil());
  module.def("worst_violators", &worst_violators, exact, nb::arg(), exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix
