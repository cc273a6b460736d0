// Sequential minimal optimisation on a working set.
//
// Each step moves one variable up and another down by the same amount. The first has the highest
// residual, and its partner promises the largest gain (Fan, Chen and Lin, "Working set selection
// using second order information for training support vector machines", JMLR 2005). Residuals are
// kept in the kernel's type; the caller recomputes them in float64 from the changes in beta.
#pragma once

#include <bit>
#include <cmath>

#include "dual/variables.hpp"
#include "kernel/indices.hpp"

namespace hingemix {

// A search carries each candidate's position in the lowest bits of its score.
inline constexpr int kMaxWorkingSet = 8192;

// `Gram` gives row(k) and diagonal(k) of the members' kernel matrix. A row is read up to a whole
// number of vectors, and must be finite that far.
template <class T, class Gram>
class Smo {
  using Bits = Vec<IntLike<T>>;
  static constexpr int kStep = kLanes<T>;
  static constexpr IntLike<T> kPositionMask = kMaxWorkingSet - 1;
  static constexpr T kFar = std::numeric_limits<T>::max() / 4;
  static constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
  static constexpr T kTiny = std::numeric_limits<T>::min() / kEpsilon;
  // Values of a new kernel row are fetched this far ahead.
  static constexpr int kAhead = 1024 / sizeof(T);

 public:
  Smo(const DualVariables& dual, RowList members, Gram& gram, double* beta)
      : dual_(dual),
        members_(members),
        gram_(gram),
        padded_(round_up(members.size(), kStep)),
        beta_(beta),
        memory_(6 * padded_) {
    std::fill_n(memory_.data(), 2 * padded_, T(0));
    std::fill_n(&memory_[2 * padded_], 4 * padded_, kFar);
    // Only differences within a group matter, and they are most exact near zero.
    double centres[2] = {};
    for (Index k = 0; k < std::ssize(members); ++k) {
      const Index i = members[k];
      if (dual.can_rise(i) && dual.can_fall(i)) centres[group_of(k)] = dual.residual[i];
    }
    for (Index k = 0; k < std::ssize(members); ++k) {
      beta[k] = dual.beta[members[k]];
      residual()[k] = T(dual.residual[members[k]] - centres[group_of(k)]);
      diagonal()[k] = T(gram.diagonal(k) + dual.shift[members[k]]);
      is_diagonal_constant_ &= diagonal()[k] == diagonal()[0];
      update_barriers(k);
    }
  }

  Index run(double tolerance, Index max_steps) {
    Index riser = find_riser<false>(0, 0);
    for (Index steps = 0; steps < max_steps; ++steps) {
      Pair pair = find_partner(0, riser);
      bool goes_on = violates(0, riser, tolerance);
      if (dual_.n_groups() == 2) {
        const Pair other = find_partner(1, find_riser<false>(1, second_reference_));
        second_reference_ = residual()[other.riser];
        goes_on = goes_on || violates(1, other.riser, tolerance);
        if (other.gain > pair.gain) pair = other;
      }
      if (!goes_on || pair.gain == 0) return steps;
      const T reference = residual()[riser];
      const T amount = move(pair.riser, pair.faller);
      riser = find_riser<true>(0, reference, amount, row(pair.riser), row(pair.faller));
    }
    return max_steps;
  }

 private:
  struct Pair {
    Index riser, faller;
    IntLike<T> gain;
  };

  T* residual() const { return memory_.data(); }
  T* diagonal() const { return &memory_[padded_]; }
  // Zero where a variable of the group may move that way, and otherwise kFar.
  T* rise_barrier(int group) const { return &memory_[(2 + 2 * group) * padded_]; }
  T* fall_barrier(int group) const { return &memory_[(3 + 2 * group) * padded_]; }
  const T* row(Index k) const { return gram_.row(k); }
  int group_of(Index k) const { return members_[k] >= dual_.split; }

  void update_barriers(Index k) {
    rise_barrier(group_of(k))[k] = beta_[k] < dual_.upper[members_[k]] ? 0 : kFar;
    fall_barrier(group_of(k))[k] = beta_[k] > dual_.lower[members_[k]] ? 0 : kFar;
  }

  static Bits first_positions() {
    Bits positions;
    for (int lane = 0; lane < kStep; ++lane) positions[lane] = lane;
    return positions;
  }

  // The highest of score(k) - reference, with its position in its lowest bits. Only the best of
  // each kGroup vectors is given a position, which is then that in the group's first vector.
  template <int kGroup, class Score>
  static HINGEMIX_INLINE IntLike<T> highest(Index begin, Index end, T reference, Score score) {
    Vec<T> best = broadcast(-2 * kFar);
    Bits positions = first_positions() + IntLike<T>(begin);
    const auto keep = [&](Vec<T> scores) {
      best = lane_max((Vec<T>)(((Bits)(scores - reference) & ~kPositionMask) | positions), best);
    };
    Index k = begin;
    for (; k + kGroup * kStep <= end; k += kGroup * kStep, positions += kGroup * kStep) {
      Vec<T> scores = score(k);
      HINGEMIX_UNROLL for (int v = 1; v < kGroup; ++v) {
        scores = lane_max(score(k + v * kStep), scores);
      }
      keep(scores);
    }
    for (; k < end; k += kStep) keep(score(k));
    return std::bit_cast<IntLike<T>>(max_lanes(best));
  }

  // Calls `score` once for each vector. A long search finds the best group first, and then calls
  // `again` in that group. `next_row` is the kernel row that the scores read for the first time.
  template <class Score, class Again>
  HINGEMIX_INLINE IntLike<T> search(T reference, const T* next_row, Score score,
                                    Again again) const {
    constexpr int group = 4, width = group * kStep;
    if (padded_ < 16 * width) return highest<1>(0, padded_, reference, score);
    const IntLike<T> found = highest<group>(0, padded_, reference, [&](Index k) {
      if (k % (kCacheLine / sizeof(T)) == 0) __builtin_prefetch(next_row + k + kAhead);
      return score(k);
    });
    const Index begin = (found & kPositionMask) / width * width;
    return highest<1>(begin, std::min(begin + width, padded_), reference, again);
  }

  // Also applies the last move to the residuals, if kUpdate. Scores are taken from a `reference`
  // near the highest residual, so that the bits given up to the position matter little.
  template <bool kUpdate>
  Index find_riser(int group, T reference, T amount = 0, const T* up = nullptr,
                   const T* down = nullptr) {
    T* residuals = residual();
    const T* barrier = rise_barrier(group);
    const auto score = [=](Index k) { return load(residuals + k) - load(barrier + k); };
    const auto update_and_score = [=](Index k) {
      Vec<T> r = load(residuals + k);
      if constexpr (kUpdate) store(residuals + k, r -= amount * (load(up + k) - load(down + k)));
      return r - load(barrier + k);
    };
    const Index found =
        search(reference, kUpdate ? down : residuals, update_and_score, score) & kPositionMask;
    return found < std::ssize(members_) ? found : 0;
  }

  // A constant times 1 / sqrt(x), to within 5%: halving the bits halves the exponent. That serves
  // to choose a partner, and a division would take longer than the rest of the search.
  static HINGEMIX_INLINE Vec<T> rough_inverse_root(Vec<T> x) {
    using Unsigned = Vec<std::make_unsigned_t<IntLike<T>>>;
    const Unsigned one = (Unsigned)broadcast(T(1));
    return (Vec<T>)(one + (one >> 1) - ((Unsigned)x >> 1));
  }

  // A pair gains excess^2 / curvature. The score is the root of that, with the sign of the excess.
  Pair find_partner(int group, Index riser) const {
    const T *residuals = residual(), *diagonals = diagonal(), *barrier = fall_barrier(group);
    const T* kernel = row(riser);
    const T high = residuals[riser] - rise_barrier(group)[riser], own = diagonals[riser];
    const Vec<T> flattest = broadcast(std::abs(own) * kEpsilon + kTiny);
    const auto best_by = [&](auto curvature) __attribute__((always_inline)) {
      const auto score = [&](Index k) {
        const Vec<T> excess = (high - load(residuals + k)) - load(barrier + k);
        return excess * rough_inverse_root(curvature(k));
      };
      return search(0, kernel, score, score);
    };
    const auto of_any_kernel = [&](Index k) {
      return lane_max((own + load(diagonals + k)) - T(2) * load(kernel + k), flattest);
    };
    // Half the curvature, which chooses the same partner.
    const auto of_constant_diagonal = [&](Index k) {
      return lane_max(own - load(kernel + k), flattest);
    };
    const IntLike<T> found =
        is_diagonal_constant_ ? best_by(of_constant_diagonal) : best_by(of_any_kernel);
    const Index faller = found & kPositionMask;
    const bool can_gain = found > 0 && faller < std::ssize(members_);
    return {riser, faller, can_gain ? found & ~kPositionMask : 0};
  }

  // Whether some variable of the group may fall, and is more than `tolerance` under the riser.
  bool violates(int group, Index riser, double tolerance) {
    const T *residuals = residual(), *barrier = fall_barrier(group);
    const T high = residuals[riser] - rise_barrier(group)[riser];
    const auto is_under = [&](Index k) { return (high - residuals[k]) - barrier[k] > tolerance; };
    // Try the variable from the last call first. It usually still violates.
    Index& lowest = lowest_[group];
    if (is_under(lowest)) return true;
    const auto excess = [&](Index k) { return (high - load(residuals + k)) - load(barrier + k); };
    const Index found = search(T(tolerance), residuals, excess, excess) & kPositionMask;
    lowest = found < std::ssize(members_) ? found : 0;
    return is_under(lowest);
  }

  // A variable left within rounding of its bound would pass for a free one, and so decide the
  // intercept. The rounding of all earlier steps can gather in one variable.
  // A rest that is not small beside the step is no rounding: the steps themselves are that fine.
  static bool is_rounding(double rest, double value, double amount) {
    return rest <= std::min(1e-11 * std::max(amount, std::abs(value)), 1e-3 * amount);
  }

  static double arrive(double value, double bound, double amount) {
    return is_rounding(std::abs(bound - value), value, amount) ? bound : value;
  }

  // Takes the best step for the pair within its bounds, and returns its length.
  T move(Index up, Index down) {
    const Index i = members_[up], j = members_[down];
    const double sizes = std::abs(double(diagonal()[up])) + std::abs(double(diagonal()[down]));
    const double curvature = double(diagonal()[up]) + diagonal()[down] - 2.0 * row(up)[down];
    const double ideal =
        (double(residual()[up]) - residual()[down]) / std::max(curvature, sizes * kEpsilon + kTiny);
    const double room_up = dual_.upper[i] - beta_[up], room_down = beta_[down] - dual_.lower[j];
    const double room = std::min(room_up, room_down);
    // If one variable is taken on to its bound, the other must follow, or their sum would drift.
    const double nearer = room == room_up ? beta_[up] : beta_[down];
    const double amount = is_rounding(room - ideal, nearer, ideal) ? room : ideal;
    beta_[up] = arrive(beta_[up] + amount, dual_.upper[i], amount);
    beta_[down] = arrive(beta_[down] - amount, dual_.lower[j], amount);
    residual()[up] -= T(amount * dual_.shift[i]);
    residual()[down] += T(amount * dual_.shift[j]);
    update_barriers(up);
    update_barriers(down);
    return T(amount);
  }

  const DualVariables& dual_;
  RowList members_;
  Gram& gram_;
  Index padded_;
  double* beta_;
  Buffer<T> memory_;
  T second_reference_ = 0;
  Index lowest_[2] = {};
  // All values on the diagonal are equal, as those of the RBF kernel are.
  bool is_diagonal_constant_ = true;
};

}  // namespace hingemix
