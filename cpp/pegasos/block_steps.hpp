// Takes a range of steps, a block of steps at a time. The block's products are estimated together,
// and each row added since widens their bounds. The sums offer:
//
//   estimate(visits, out)   fills in the block that visits[0 .. kBlock) make; it also prefetches
//                           the rows that follow, up to kLookAhead further
#pragma once

#include <bit>

#include "step_range.hpp"

namespace hingemix::pegasos {

inline constexpr Index kBlock = 8;

// For problem k and step b of a block: v.x, a bound on its error, and a bound on |x|.
struct alignas(kCacheLine) Estimates {
  double values[kMostProblems][kBlock], errors[kMostProblems][kBlock], norms[kBlock];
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
HINGEMIX_INLINE void set_signs(const std::int32_t* codes, std::int32_t positive, double* signs) {
#pragma GCC unroll 1
  for (Index b = 0; b < kBlock; ++b) signs[b] = std::copysign(1.0, -std::abs(codes[b] - positive));
}

// One problem's margins over a block of steps.
struct Margins {
  const double *values, *errors, *norms, *thresholds;
  double signs[kBlock];
  double bias, moved;

  // A bit for each step that may have to add its row.
  HINGEMIX_INLINE unsigned unsettled() const {
    unsigned settled = 0;
    for (Index b = 0; b < kBlock; b += kLanes<double>) {
      const Vec<double> sign = load(signs + b), error = load(errors + b) + moved * load(norms + b);
      settled |= at_least(sign * load(values + b) - error + sign * bias, load(thresholds + b)) << b;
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
void take_block_steps(const View rows, const StepRange range, Sums sums) {
  const Index n_steps = range.visits.size();
  const std::vector<Index> padded = range.padded_visits(kBlock + kLookAhead);
  for (Index start = 0; start < n_steps; start += kBlock) {
    const Index* visits = &padded[start];
    const double done = range.steps_done + start;
    double thresholds[kBlock];
    std::int32_t codes[kBlock];
    for (int b = 0; b < kBlock; ++b) thresholds[b] = range.lamda * (done + b);
    // The first step starts from zero, whose margin is always too small.
    if (done == 0) thresholds[0] = INFINITY;
    for (Index b = 0; b < kBlock; ++b) {
      codes[b] = range.codes[visits[b]];
      __builtin_prefetch(range.codes + visits[b + kLookAhead]);
    }
    Estimates estimates;
    sums.estimate(visits, estimates);

    for (Index k = 0; k < range.sums.n_problems; ++k) {
      Margins margins{estimates.values[k],
                      estimates.errors[k],
                      estimates.norms,
                      thresholds,
                      {},
                      range.bias(k),
                      0};
      set_signs(codes, range.first_class + k, margins.signs);
      unsigned steps_left = (1u << std::min(kBlock, n_steps - start)) - 1;
      while (const unsigned open = steps_left & margins.unsettled()) {
        const Index b = std::countr_zero(open), i = visits[b];
        steps_left &= ~1u << b;
        if (!margins.surely_below(b) && margins.reaches_threshold(b, sums.dot(k, i))) continue;
        add_row(rows, range, sums, k, i, margins.signs[b], done + b);
        margins.moved += range.weight(i) * margins.norms[b];
        margins.bias = range.bias(k);
      }
    }
  }
}

}  // namespace hingemix::pegasos
