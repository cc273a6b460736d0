// A stretch of Pegasos steps for several one-vs-rest problems that visit the same rows.
// svm/_pegasos/_solver.py derives the form used here: add the row to v when y v.x < lamda (t - 1).
//
// A step needs only that comparison, so a cheap estimate of v.x settles it unless the threshold
// lies within the estimate's error bound. The iterates are those of the exact product either way.
// Estimates are made a block of steps at a time, and each row added since widens their bounds.
// Each way of keeping the sums v offers:
//
//   kBlock                  the steps in a block
//   estimate(rows, out)     fills in the block that visits rows[0 .. kBlock); it also prefetches
//                           the rows that follow, up to 2 kLookAhead further
//   dot(k, i)               the exact product for problem k
//   add(k, i, factor)       v += factor * row i
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <vector>

#include "fetch.hpp"
#include "rows.hpp"

namespace hingemix::pegasos {

inline constexpr int kMostProblems = 16;

// For problem k and step b of a block: v.x, a bound on its error, and a bound on |x|.
template <Index kBlock>
struct alignas(kCacheLine) Estimates {
  double values[kMostProblems][kBlock], errors[kMostProblems][kBlock], norms[kBlock];
};

// One vector for each problem: a value for each column, and then one for the intercept.
struct SumsView {
  double* values;
  Index n_problems, n_columns;

  double* operator[](Index k) const { return values + k * (n_columns + 1); }
};

struct Stretch {
  std::span<const Index> visits;
  Index steps_done;
  const std::int32_t* codes;
  Index first_class;
  const double* weights;  // Null when all are 1.
  double lamda;
  double bias_square;  // The square of the constant feature; 0 without an intercept.
  SumsView sums;
  SumsView timed_sums;  // Its values are null without averaging.
};

// A bit for each lane in which a >= b.
HINGEMIX_INLINE unsigned at_least(Vec<double> a, Vec<double> b) {
#if defined(__AVX512F__)
  return _mm512_cmp_pd_mask(a, b, _CMP_GE_OQ);
#elif defined(__AVX2__)
  return _mm256_movemask_pd((__m256d)(a >= b));
#else
  const auto mask = a >= b;
  return (mask[0] & 1) | (mask[1] & 2);
#endif
}

// Without a branch, which would be mispredicted for half of the rows.
template <Index kBlock>
HINGEMIX_INLINE void set_signs(const std::int32_t* codes, std::int32_t positive, double* signs) {
#pragma GCC unroll 1
  for (Index b = 0; b < kBlock; ++b) signs[b] = std::copysign(1.0, -std::abs(codes[b] - positive));
}

// One problem's margins over a block of steps.
template <Index kBlock>
struct Margins {
  const double *values, *errors, *norms, *thresholds;
  double signs[kBlock];
  double bias, moved;

  // A bit for each step that may have to add its row.
  HINGEMIX_INLINE unsigned unsettled() const {
    unsigned settled = 0;
    if constexpr (kBlock == 1) {
      settled = signs[0] * values[0] - errors[0] + signs[0] * bias >= thresholds[0];
    } else {
      for (Index b = 0; b < kBlock; b += kLanes<double>) {
        const Vec<double> sign = load(signs + b),
                          error = load(errors + b) + moved * load(norms + b);
        settled |= at_least(sign * load(values + b) - error + sign * bias, load(thresholds + b))
                   << b;
      }
    }
    return ~settled;
  }

  bool surely_below(Index b) const {
    return signs[b] * values[b] + (errors[b] + moved * norms[b]) + signs[b] * bias < thresholds[b];
  }
  bool reaches_threshold(Index b, double product) const {
    return signs[b] * product + signs[b] * bias >= thresholds[b];
  }
};

template <class View, class Sums>
void take_steps(const View rows, const Stretch stretch, Sums&& sums) {
  constexpr Index block = std::remove_cvref_t<Sums>::kBlock;
  const Index n_steps = stretch.visits.size(), intercept = rows.n_columns;
  // Row 0 follows the last step, so that looking ahead needs no test.
  const Index padding[block + 2 * kLookAhead] = {};
  std::vector<Index> padded(stretch.visits.begin(), stretch.visits.end());
  padded.insert(padded.end(), std::begin(padding), std::end(padding));

  for (Index start = 0; start < n_steps; start += block) {
    const Index* visits = &padded[start];
    const double done = stretch.steps_done + start;
    double thresholds[block];
    std::int32_t codes[block];
    for (int b = 0; b < block; ++b) thresholds[b] = stretch.lamda * (done + b);
    // The first step starts from zero, whose margin is always too small.
    if (done == 0) thresholds[0] = INFINITY;
    for (Index b = 0; b < block; ++b) {
      codes[b] = stretch.codes[visits[b]];
      __builtin_prefetch(stretch.codes + visits[b + kLookAhead]);
    }
    Estimates<block> estimates;
    sums.estimate(visits, estimates);

    for (Index k = 0; k < stretch.sums.n_problems; ++k) {
      double& constant = stretch.sums[k][intercept];
      Margins<block> margins{estimates.values[k],
                             estimates.errors[k],
                             estimates.norms,
                             thresholds,
                             {},
                             stretch.bias_square * constant,
                             0};
      set_signs<block>(codes, stretch.first_class + k, margins.signs);
      unsigned steps_left = (1u << std::min(block, n_steps - start)) - 1;
      while (const unsigned open = steps_left & margins.unsettled()) {
        const Index b = std::countr_zero(open), i = visits[b];
        steps_left &= ~1u << b;
        if (!margins.surely_below(b) && margins.reaches_threshold(b, sums.dot(k, i))) continue;

        const double weight = stretch.weights ? stretch.weights[i] : 1;
        const double factor = margins.signs[b] * weight;
        sums.add(k, i, factor);
        margins.moved += weight * margins.norms[b];
        margins.bias = stretch.bias_square * (constant += factor);
        if (stretch.timed_sums.values) {
          rows.add_to(i, factor * (done + b), stretch.timed_sums[k]);
          stretch.timed_sums[k][intercept] += factor * (done + b);
        }
      }
    }
  }
}

}  // namespace hingemix::pegasos
