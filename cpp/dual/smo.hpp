// Sequential minimal optimisation on a working set.
//
// Each step moves one variable up and another down by the same amount. The first has the highest
// residual, and its partner promises the largest gain (Fan, Chen and Lin, "Working set selection
// using second order information for training support vector machines", JMLR 2005). Residuals are
// kept in the kernel's type; the caller recomputes them in float64 from the changes in beta.
//
// Where no bound is in the way, a step also takes a multiple of the last direction, so that it does
// not undo the last step (Torres-Barran, Alaiz and Dorronsoro, "Faster SVM training via conjugate
// SMO", Pattern Recognition 2021). The direction starts afresh after a few steps. That keeps most
// of the gain, and only a few variables then move in each step.
#pragma once

#include <bit>
#include <cmath>

#include "dual/variables.hpp"
#include "kernel/indices.hpp"

namespace hingemix {

// A search carries each candidate's position in the lowest bits of its score.
inline constexpr int kMaxWorkingSet = 8192;

// A direction in which a few free variables move. It holds their values while they do.
class Direction {
 public:
  bool is_empty() const { return size_ == 0; }
  bool is_full() const { return size_ + 2 > kMost; }

  // Returns the variable's place.
  int include(Index variable, double value, double lower, double upper) {
    int place = size_;
    for (int at = 0; at < kMost; ++at)
      place = std::min(place, variables_[at] == variable ? at : kMost);
    if (place < size_) return place;
    variables_[size_] = variable, values_[size_] = value;
    lower_[size_] = lower, upper_[size_] = upper;
    return size_++;
  }

  // Turns to `factor` times itself plus the pair's direction, and moves `length` along that. If a
  // variable would come near a bound, nothing moves, and the direction must then be cleared.
  bool turn_and_move(double factor, int up, int down, double length) {
    if (!std::isfinite(length)) return false;
    const Vec<double> one = broadcast(1.0), zero{};
    Vec<double> moved[kVectors], nearest = one, places{};
    for (int lane = 0; lane < kLanes<double>; ++lane) places[lane] = lane;
    HINGEMIX_UNROLL for (int v = 0; v < kVectors; ++v, places += kLanes<double>) {
      const int at = v * kLanes<double>;
      const Vec<double> pair =
          (places == double(up) ? one : zero) - (places == double(down) ? one : zero);
      const Vec<double> rates = factor * load(rates_ + at) + pair;
      store(rates_ + at, rates);
      moved[v] = load(values_ + at) + length * rates;
      const Vec<double> room = lane_min(moved[v] - load(lower_ + at), load(upper_ + at) - moved[v]);
      nearest = lane_min(nearest, places < double(size_) ? room - 1e-3 * length : one);
    }
    if (!(max_lanes(-nearest) < 0)) return false;
    std::memcpy(values_, moved, sizeof moved);
    return true;
  }

  // Writes the values back to their variables.
  void clear(double* beta) {
    if (is_empty()) return;
    for (int at = 0; at < size_; ++at) beta[variables_[at]] = values_[at];
    std::fill_n(rates_, kMost, 0.0);
    size_ = 0;
  }

 private:
  static constexpr int kMost = 16, kVectors = kMost / kLanes<double>;
  alignas(kCacheLine) double rates_[kMost] = {}, values_[kMost] = {}, lower_[kMost] = {},
                             upper_[kMost] = {};
  int variables_[kMost] = {}, size_ = 0;
};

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
        memory_(7 * padded_) {
    std::fill_n(memory_.data(), 3 * padded_, T(0));
    std::fill_n(&memory_[3 * padded_], 4 * padded_, kFar);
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
      has_shift_ |= dual.shift[members[k]] != 0;
      update_barriers(k);
    }
  }

  Index run(double tolerance, Index max_steps) {
    Index riser = find_riser(0, 0), steps = 0;
    for (; steps < max_steps; ++steps) {
      if (direction_.is_full()) direction_.clear(beta_);
      Pair pair = find_partner(0, riser);
      bool goes_on = violates(0, riser, tolerance);
      if (dual_.n_groups() == 2) {
        const Pair other = find_partner(1, find_riser(1, second_reference_));
        second_reference_ = residual()[other.riser];
        goes_on = goes_on || violates(1, other.riser, tolerance);
        if (other.gain > pair.gain) pair = other;
      }
      if (!goes_on || pair.gain == 0) break;
      riser = step(pair.riser, pair.faller, residual()[riser]);
    }
    direction_.clear(beta_);
    return steps;
  }

 private:
  struct Pair {
    Index riser, faller;
    IntLike<T> gain;
  };

  T* residual() const { return memory_.data(); }
  T* diagonal() const { return &memory_[padded_]; }
  // How fast each residual falls along the direction: the Hessian times that direction.
  T* slope() const { return &memory_[2 * padded_]; }
  // Zero where a variable of the group may move that way, and otherwise kFar.
  T* rise_barrier(int group) const { return &memory_[(3 + 2 * group) * padded_]; }
  T* fall_barrier(int group) const { return &memory_[(4 + 2 * group) * padded_]; }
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

  // The highest of score(k) - reference, with its position in its lowest bits. Calls `score` once
  // for each vector. `next_row` is the kernel row that the scores read for the first time.
  template <class Score>
  HINGEMIX_INLINE IntLike<T> search(T reference, const T* next_row, Score score) const {
    Vec<T> best = broadcast(-2 * kFar);
    Bits positions = first_positions();
    const auto keep = [&](Index k) __attribute__((always_inline)) {
      best = lane_max((Vec<T>)(((Bits)(score(k) - reference) & ~kPositionMask) | positions), best);
      positions += kStep;
    };
    constexpr int line = kCacheLine / sizeof(T);
    const Index end = padded_;
    Index k = 0;
    for (; k + kAhead < end; k += line) {
      __builtin_prefetch(next_row + k + kAhead);
      HINGEMIX_UNROLL for (int at = 0; at < line; at += kStep) keep(k + at);
    }
    for (; k < end; k += kStep) keep(k);
    return std::bit_cast<IntLike<T>>(max_lanes(best));
  }

  // Scores are taken from a `reference` near the highest residual, so that the bits given up to the
  // position matter little. On the way, the residuals fall by `fall(k)`, which reads `next_row`.
  template <class Fall = std::nullptr_t>
  Index find_riser(int group, T reference, const T* next_row = nullptr, Fall fall = nullptr) {
    T* residuals = residual();
    const T* barrier = rise_barrier(group);
    const auto update_and_score = [=](Index k) {
      Vec<T> r = load(residuals + k);
      if constexpr (!std::is_null_pointer_v<Fall>) store(residuals + k, r -= fall(k));
      return r - load(barrier + k);
    };
    const Index found =
        search(reference, next_row ? next_row : residuals, update_and_score) & kPositionMask;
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
        return excess * rough_inverse_root(lane_max(curvature(k), flattest));
      };
      return search(0, kernel, score);
    };
    // `curvature` gives `share` times each pair's own. A conjugate direction has less. A hundredth
    // is left, or a pair that repeats the last direction would seem to gain without limit.
    const auto best = [&](T share, auto curvature) __attribute__((always_inline)) {
      if (direction_.is_empty()) return best_by(curvature);
      const T* slopes = slope();
      const T factor = T(std::sqrt(0.99 * share * inverse_curvature_)),
              first = factor * slopes[riser];
      return best_by([&](Index k) {
        const Vec<T> overlap = first - factor * load(slopes + k);
        return curvature(k) - overlap * overlap;
      });
    };
    const auto of_any_kernel = [&](Index k) {
      return (own + load(diagonals + k)) - T(2) * load(kernel + k);
    };
    const auto of_constant_diagonal = [&](Index k) { return own - load(kernel + k); };
    const IntLike<T> found =
        is_diagonal_constant_ ? best(0.5, of_constant_diagonal) : best(1, of_any_kernel);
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
    const Index found = search(T(tolerance), residuals, excess) & kPositionMask;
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

  // Moves the pair, updates the residuals, and returns the first group's next riser.
  Index step(Index up, Index down, T reference) {
    const T *rising = row(up), *falling = row(down);
    const double sizes = std::abs(double(diagonal()[up])) + std::abs(double(diagonal()[down]));
    const double curvature = std::max(
        double(diagonal()[up]) + diagonal()[down] - 2.0 * rising[down], sizes * kEpsilon + kTiny);
    const double excess = double(residual()[up]) - residual()[down];
    const double shift_up = dual_.shift[members_[up]], shift_down = dual_.shift[members_[down]];
    const auto shift_residuals = [&](T amount) {
      if (!has_shift_) return;
      residual()[up] -= T(amount * shift_up), residual()[down] += T(amount * shift_down);
    };
    const double overlap = direction_.is_empty() ? 0 : double(slope()[up]) - slope()[down];
    const T factor = T(-overlap * inverse_curvature_);
    const double left = curvature + factor * overlap, length = excess / left;
    // Most steps of an easy problem meet a bound, and a direction would only cost time there.
    const bool is_worth_it = n_free_steps_ >= 2;
    // A curvature that has nearly cancelled is mostly rounding.
    const double noise = sizes * kEpsilon + double(factor) * factor * noise_;
    if (is_worth_it && left > std::max(1e-3 * curvature, 16 * noise) &&
        direction_.turn_and_move(factor, include(up), include(down), length)) {
      inverse_curvature_ = 1 / left, noise_ = noise;
      rise_barrier(group_of(down))[down] = fall_barrier(group_of(up))[up] = 0;
      const T amount = T(length);
      T* slopes = slope();
      shift_residuals(amount);
      const Index riser = find_riser(0, reference, falling, [=](Index k) {
        const Vec<T> turned = (load(rising + k) - load(falling + k)) + factor * load(slopes + k);
        store(slopes + k, turned);
        return amount * turned;
      });
      if (has_shift_) slopes[up] += T(shift_up), slopes[down] -= T(shift_down);
      return riser;
    }
    direction_.clear(beta_);
    const T amount = move(up, down, excess / curvature);
    n_free_steps_ = amount == T(excess / curvature) ? n_free_steps_ + 1 : 0;
    shift_residuals(amount);
    return find_riser(0, reference, falling,
                      [=](Index k) { return amount * (load(rising + k) - load(falling + k)); });
  }

  int include(Index k) {
    return direction_.include(k, beta_[k], dual_.lower[members_[k]], dual_.upper[members_[k]]);
  }

  // Moves the pair alone, by `ideal` or up to a bound. Returns how far.
  T move(Index up, Index down, double ideal) {
    const Index i = members_[up], j = members_[down];
    const double room_up = dual_.upper[i] - beta_[up], room_down = beta_[down] - dual_.lower[j];
    const double room = std::min(room_up, room_down);
    // If one variable is taken on to its bound, the other must follow, or their sum would drift.
    const double nearer = room == room_up ? beta_[up] : beta_[down];
    const double amount = is_rounding(room - ideal, nearer, ideal) ? room : ideal;
    beta_[up] = arrive(beta_[up] + amount, dual_.upper[i], amount);
    beta_[down] = arrive(beta_[down] - amount, dual_.lower[j], amount);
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
  Direction direction_;
  // One over the objective's curvature along the direction, and that curvature's usual error.
  double inverse_curvature_ = 1, noise_ = 0;
  // The steps since one met a bound.
  Index n_free_steps_ = 0;
  T second_reference_ = 0;
  Index lowest_[2] = {};
  // All values on the diagonal are equal, as those of the RBF kernel are.
  bool is_diagonal_constant_ = true;
  // Without shifts, single residuals need no writes, which would delay the next read of a vector.
  bool has_shift_ = false;
};

}  // namespace hingemix
