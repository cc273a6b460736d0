// The primal and dual objectives and the largest KKT violation at a point.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "dual/variables.hpp"

namespace hingemix {

using Doubles = Vec<double>;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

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

inline Thresholds thresholds(const DualVariables& dual, int group) {
  const Doubles none = broadcast(-kInfinity), zero{};
  Doubles high = none, minus_low = none, free_sum{}, free_count{};
  for_each_vector(dual, group, [&](auto read) {
    const Doubles beta = read(dual.beta), residual = read(dual.residual);
    const auto rises = beta < read(dual.upper);
    const auto falls = beta > read(dual.lower);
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

// The highest and the lowest residual of `thresholds`, each moved outward by its error.
inline Thresholds widened(const DualVariables& dual, int group, const double* errors,
                          double level) {
  const Doubles none = broadcast(-kInfinity);
  Doubles high = none, minus_low = none;
  for_each_vector(dual, group, [&](auto read) {
    const Doubles beta = read(dual.beta), residual = read(dual.residual), error = read(errors);
    high = lane_max(high, beta < read(dual.upper) ? residual + error : none);
    minus_low = lane_max(minus_low, beta > read(dual.lower) ? error - residual : none);
  });
  return {max_lanes(high), -max_lanes(minus_low), level};
}

// Fills `out` with the variables that are free or within `slack` of a violating pair; returns how
// many there are.
inline Index list_unsettled(const DualVariables& dual, double slack, Index* out) {
  Index count = 0;
  for (int group = 0; group < dual.n_groups(); ++group) {
    const Thresholds found = thresholds(dual, group);
    const Doubles one = broadcast(1.0), zero{};
    Index first = dual.begin(group);
    for_each_vector(dual, group, [&](auto read) {
      const Doubles beta = read(dual.beta), residual = read(dual.residual);
      const Doubles high = residual >= found.low - slack ? one : zero;
      const Doubles low = residual <= found.high + slack ? one : zero;
      const std::uint64_t bits = positive_lanes<double>(beta < read(dual.upper) ? high : zero) |
                                 positive_lanes<double>(beta > read(dual.lower) ? low : zero);
      for (auto left = bits; left; left &= left - 1) out[count++] = first + std::countr_zero(left);
      first += kLanes<double>;
    });
  }
  return count;
}

struct Optimality {
  double violation, primal, dual, beta_sum, beta_squared;
  // Of the first and the last group.
  std::array<double, 2> levels;

  double gap() const {
    const double size = std::max(std::abs(primal), std::abs(dual));
    return size == 0 ? 0 : (primal - dual) / size;
  }
};

// If `errors` bounds the error of each residual, the violation and the gap are the worst that they
// allow. With `is_one_sided`, the level is under no residual that may rise.
inline Optimality optimality_of(const DualVariables& dual, const double* errors,
                                bool is_one_sided) {
  double violation = 0;
  std::array<double, 2> levels{};
  Doubles objective{}, objective_error{}, gap{}, sizes{}, squares{};
  for (int group = 0; group < dual.n_groups(); ++group) {
    Thresholds found = thresholds(dual, group);
    if (errors) found = widened(dual, group, errors, found.level);
    const double level = is_one_sided ? std::max(found.level, found.high) : found.level;
    violation =
        std::max({violation, found.high - found.low, found.high - level, level - found.low});
    levels[group] = levels[1] = level;
    for_each_vector(dual, group, [&](auto read) {
      const Doubles beta = read(dual.beta), residual = read(dual.residual);
      const Doubles shift = read(dual.shift), lower = read(dual.lower), upper = read(dual.upper);
      // A variable's share of the gap is what it would gain by moving alone, the model held fixed.
      const auto share = [&](Doubles slope) {
        const Doubles bound = slope > 0 ? upper : lower;
        const Doubles best =
            shift > 0 ? lane_min(lane_max(beta + slope / shift, lower), upper) : bound;
        const Doubles move = best - beta;
        return move * (slope - 0.5 * shift * move);
      };
      const Doubles slope = residual - level, size = lane_max(beta, -beta);
      if (errors) {
        // The share is convex in the slope, so it is largest at an end of the slope's range.
        const Doubles error = read(errors);
        gap += lane_max(share(slope - error), share(slope + error));
        objective_error += size * error;
      } else {
        gap += share(slope);
      }
      objective += beta * (read(dual.target) + residual);
      sizes += size;
      squares += beta * beta;
    });
  }
  const double value = sum_lanes(objective) / 2, beta_sum = sum_lanes(sizes);
  // An objective near the smallest number has lost its digits to underflow.
  const double underflow = errors && beta_sum > 0 ? std::numeric_limits<double>::min() : 0;
  const double error = sum_lanes(objective_error) / 2 + underflow;
  return {violation, value + error + sum_lanes(gap), value, beta_sum, sum_lanes(squares), levels};
}

}  // namespace hingemix
