// Many steps of Newton's method in one call, for the L2 penalty and few features, where a step
// takes less time than Python needs to direct it. svm/_linear/newton.py explains the steps, and
// augmented_lagrangian.py the rounds. The caller computes the certificate of the result.
#include <numeric>

#include "linear/cholesky.hpp"
#include "linear/loss.hpp"
#include "linear/products.hpp"
#include "linear/selection.hpp"

namespace hingemix::linear {
namespace {

using Doubles = Vec<double>;
using Parameters = std::vector<double>;
constexpr Index kStep = kLanes<double>;
constexpr int kMostTrials = 30;
constexpr double kSlopeShare = 1e-3, kVisibleGain = 1e-15;

class NarrowNewton {
 public:
  NarrowNewton(const Design& design, const Loss& loss, bool is_free, const double* centre,
               const double* theta, const double* multipliers)
      : design_(design),
        loss_(loss),
        smoothed_(loss),
        is_free_(is_free),
        count_(loss.size()),
        padded_((count_ + kStep - 1) / kStep * kStep),
        last_(design.rows.n_columns()),
        centre_(centre),
        theta_(theta, theta + last_ + 1),
        sums_(last_ + 1),
        gradient_(last_ + 1),
        direction_(last_ + 1),
        shift_(last_ + 1),
        gram_((last_ + 1) * (last_ + 1)),
        factor_(last_ + 1),
        memory_(kArrays * padded_) {
    std::copy_n(loss.targets.data(), count_, array(kResiduals));
    std::copy_n(loss.sides.data(), count_, array(kSides));
    std::copy_n(loss.costs.data(), count_, array(kCosts));
    std::copy_n(multipliers, count_, array(kPrevious));
    if (std::any_of(theta, theta + last_, [](double weight) { return weight != 0; })) {
      design.dot(theta, design.constant * theta[last_], array(kChange));
    } else {
      std::fill_n(array(kChange), count_, design.constant * theta[last_]);
    }
    for (Index i = 0; i < count_; ++i) array(kResiduals)[i] -= array(kChange)[i];
  }

  // Starts the Hessian from the Gram matrix of all rows with their costs.
  void use_gram(const double* whole) {
    std::copy_n(whole, gram_.size(), gram_.begin());
    std::copy_n(array(kCosts), count_, array(kInGram));
  }

  // Returns the number of steps. It ends early at a gap of `tol`, or when a step gains nothing.
  Index run(double smoothing, double tol, Index most_steps) {
    const bool is_smooth = loss_.softness > 0;
    const double width = is_smooth ? 0 : first_width();
    smoothing = std::max(smoothing, width);
    Index n_steps = 0;
    for (;;) {
      const bool is_last_round = is_smooth && smoothing <= 2 * loss_.softness;
      smoothing_ = is_last_round ? 0 : smoothing;
      smoothed_.softness = loss_.softness + smoothing_;
      move(0);
      const Index first = n_steps;
      bool gains = true;
      do {
        gains = step() > kVisibleGain * value_;
        if (++n_steps >= most_steps) return n_steps;
        if ((is_last_round || !is_smooth) && has_converged(tol)) return n_steps;
      } while (gains && (is_last_round || !is_settled()));
      if (!gains && (is_last_round || n_steps == first + 1)) return n_steps;
      std::copy_n(array(kMultipliers), padded_, array(kPrevious));
      smoothing /= (smoothing > 10 * width ? 2 : 1) * (n_steps - first <= 3 ? 3 : 1.25);
    }
  }

  void write(double* theta, double* multipliers) {
    std::copy(theta_.begin(), theta_.end(), theta);
    std::copy_n(array(kMultipliers), count_, multipliers);
  }

 private:
  // One value for each row. The padding has no cost, so it adds nothing to a sum.
  enum Array {
    kResiduals,
    kSides,
    kCosts,
    kMultipliers,
    kPrevious,  // the multipliers at the start of the round
    kChange,    // of the scores, along the direction
    kInGram,    // the factor with which the row is in gram_
    kCurved,    // the factor that it should have there
    kFactors,   // scratch
    kArrays
  };

  double* array(Array name) { return memory_.data() + name * padded_; }
  Index n_penalised() const { return last_ + !is_free_; }

  double penalised_dot(const Parameters& a, const Parameters& b) const {
    return std::inner_product(a.begin(), a.begin() + n_penalised(), b.begin(), 0.0);
  }

  // Twice the mean size of a residual.
  double first_width() {
    double sum = 0, total = 0;
    for (Index i = 0; i < count_; ++i) {
      sum += array(kCosts)[i] * std::abs(array(kResiduals)[i]);
      total += array(kCosts)[i];
    }
    return sum > 0 ? 2 * sum / total : 1;
  }

  // Moves the residuals along the direction, and updates all that follows from them.
  void move(double length) {
    const LossShape loss = loss_, smoothed = smoothed_;
    const double smoothing = smoothing_;
    // Multipliers at a cap stay there for many steps, so then only their changes are added up.
    const double kept = std::isfinite(loss.cap);
    double *residuals = array(kResiduals), *multipliers = array(kMultipliers);
    double *curved = array(kCurved), *factors = array(kFactors);
    const double *sides = array(kSides), *costs = array(kCosts);
    const double *previous = array(kPrevious), *change = array(kChange);
    Doubles value{}, gap{}, moves{}, squares{};
    for (Index i = 0, end = padded_; i < end; i += kStep) {
      const Doubles residual = load(residuals + i) - length * load(change + i);
      const Doubles side = load(sides + i), cost = load(costs + i);
      Doubles best = loss.best_multipliers(residual, side);
      const Doubles term = loss.dual_term(best, residual);
      value += cost * term;
      if (smoothing > 0) {
        best = smoothed.best_multipliers(residual + smoothing * load(previous + i), side);
        const Doubles moved = best - load(previous + i);
        gap += cost * (term - loss.dual_term(best, residual));
        moves += cost * lane_max(moved, -moved);
        squares += cost * moved * moved;
      }
      store(residuals + i, residual);
      store(factors + i, cost * (best - kept * load(multipliers + i)));
      store(multipliers + i, best);
      store(curved + i, smoothed.is_curved(best, side) ? cost : Doubles{});
    }
    if (!kept) std::fill(sums_.begin(), sums_.end(), 0.0);
    design_.add(factors, sums_.data());
    value_ = sum_lanes(value) + penalised_dot(theta_, theta_) / 2;
    gap_of_rows_ = sum_lanes(gap), moves_ = sum_lanes(moves), squared_moves_ = sum_lanes(squares);
    find_gradient(sums_, gradient_);
  }

  // For the centred rows, whose intercept is b + centre . w.
  void find_gradient(const Parameters& sums, Parameters& gradient) const {
    for (Index j = 0; j < last_; ++j) gradient[j] = theta_[j] - sums[j] + sums[last_] * centre_[j];
    gradient[last_] = (is_free_ ? 0 : theta_[last_]) - sums[last_];
  }

  double suboptimality() const { return penalised_dot(gradient_, gradient_) / 2; }

  bool is_settled() const {
    if (is_free_ && std::abs(gradient_[last_]) > 0.1 * moves_) return false;
    return suboptimality() <= 10 * smoothed_.softness * squared_moves_;
  }

  // The duality gap is the rows' part plus half the squared gradient, if the multipliers are
  // feasible. For a free intercept, the heavier sign is shrunk until they are.
  bool has_converged(double tol) {
    if (!(gap_of_rows_ + suboptimality() <= tol * value_)) return false;
    if (!is_free_) return true;
    const LossShape loss = loss_;
    const double *multipliers = array(kMultipliers), *costs = array(kCosts);
    const double *residuals = array(kResiduals), excess = sums_[last_];
    const double sign = excess > 0 ? 1 : -1;
    double* factors = array(kFactors);
    Doubles heavier{}, lost{};
    for (Index i = 0; i < padded_; i += kStep)
      heavier += load(costs + i) * lane_max(sign * load(multipliers + i), Doubles{});
    if (!(sum_lanes(heavier) > 0)) return true;
    const double share = -excess / sum_lanes(heavier);
    for (Index i = 0; i < padded_; i += kStep) {
      const Doubles old = load(multipliers + i), residual = load(residuals + i);
      const Doubles change = share * lane_max(sign * old, Doubles{}), cost = load(costs + i);
      lost += cost * (loss.dual_term(old, residual) - loss.dual_term(old + change, residual));
      store(factors + i, cost * change);
    }
    Parameters sums = sums_, gradient(sums.size());
    design_.add(factors, sums.data());
    find_gradient(sums, gradient);
    return gap_of_rows_ + sum_lanes(lost) + penalised_dot(gradient, gradient) / 2 <= tol * value_;
  }

  // Adds the rows that changed their piece, or all curved rows if those are fewer.
  void update_gram() {
    const double* curved = array(kCurved);
    double *in_gram = array(kInGram), *factors = array(kFactors);
    Vec<Index> surplus{};
    for (Index i = 0, end = padded_; i < end; i += kStep) {
      const Doubles wanted = load(curved + i), change = wanted - load(in_gram + i);
      // A true comparison is -1.
      surplus += (wanted != 0) - (change != 0);
      store(factors + i, change);
      store(in_gram + i, wanted);
    }
    const bool is_afresh = sum_lanes(surplus) >= 0;
    if (is_afresh) std::fill(gram_.begin(), gram_.end(), 0.0);
    design_.add_small_gram(is_afresh ? curved : factors, centre_, gram_.data());
  }

  // Takes one step, and returns about how much it gained.
  double step() {
    update_gram();
    // The Hessian is (gram + softness * I) / softness.
    const double softness = smoothed_.softness;
    std::fill(shift_.begin(), shift_.end(), softness);
    if (is_free_ && gram_.back() > 0) shift_[last_] = 0;
    factor_.restart();
    factor_.factorise(gram_.data(), shift_.data(), last_ + 1);
    for (Index j = 0; j <= last_; ++j) direction_[j] = -softness * gradient_[j];
    factor_.solve(direction_.data());
    const double slope =
        std::inner_product(gradient_.begin(), gradient_.end(), direction_.begin(), 0.0);
    if (!(slope < 0 && std::isfinite(slope))) return 0;
    direction_[last_] -= std::inner_product(centre_, centre_ + last_, direction_.begin(), 0.0);
    design_.dot(direction_.data(), design_.constant * direction_[last_], array(kChange));
    const double length = minimise_along(slope);
    for (Index j = 0; j <= last_; ++j) theta_[j] += length * direction_[j];
    move(length);
    return -slope * length / 2;
  }

  double minimise_along(double first_slope) {
    const LossShape loss = smoothed_;
    const double smoothing = smoothing_, penalty_slope = penalised_dot(theta_, direction_);
    const double penalty_curvature = penalised_dot(direction_, direction_);
    const double *residuals = array(kResiduals), *sides = array(kSides), *costs = array(kCosts);
    const double *previous = array(kPrevious), *change = array(kChange);
    double low = 0, high = INFINITY, length = 1;
    for (int trial = 0; trial < kMostTrials; ++trial) {
      Doubles first{}, second{};
      for (Index i = 0, end = padded_; i < end; i += kStep) {
        const Doubles side = load(sides + i), rate = load(change + i);
        const Doubles weighted = load(costs + i) * rate;
        Doubles residual = load(residuals + i) - length * rate;
        if (smoothing > 0) residual += smoothing * load(previous + i);
        const Doubles best = loss.best_multipliers(residual, side);
        first -= weighted * best;
        second += loss.is_curved(best, side) ? weighted * rate : Doubles{};
      }
      const double slope = sum_lanes(first) + penalty_slope + length * penalty_curvature;
      if (std::abs(slope) <= -kSlopeShare * first_slope) return length;
      (slope < 0 ? low : high) = length;
      length -= slope / (sum_lanes(second) / loss.softness + penalty_curvature);
      if (!(low < length && length < high)) length = std::isinf(high) ? 4 * low : (low + high) / 2;
    }
    return low;
  }

  const Design design_;
  const LossShape loss_;
  LossShape smoothed_;
  const bool is_free_;
  // last_ is the intercept's place among the parameters.
  const Index count_, padded_, last_;
  const double* const centre_;
  Parameters theta_, sums_, gradient_, direction_, shift_, gram_;
  Cholesky factor_;
  std::vector<double> memory_;
  double smoothing_ = 0, value_ = 0, gap_of_rows_ = 0, moves_ = 0, squared_moves_ = 0;
};

// Improves `theta` and `multipliers` in place, and returns the number of steps.
Index narrow_newton(const Rows& rows, Selection selection, double scale, double constant,
                    const Loss& loss, bool is_free, Vector<const double> centre,
                    Matrix<const double> gram, double smoothing, double tol, Index most_steps,
                    Vector<double> theta, Vector<double> multipliers) {
  const std::size_t size = rows.n_columns() + 1;
  require(theta.size() == size && centre.size() == size && multipliers.size() == selection.size() &&
              loss.size() == Index(selection.size()) &&
              (!gram.is_valid() || gram.size() == size * size),
          "shapes differ");
  NarrowNewton method(checked_design(rows, selection, scale, constant), loss, is_free,
                      centre.data(), theta.data(), multipliers.data());
  if (gram.is_valid()) method.use_gram(gram.data());
  const Index n_steps = method.run(smoothing, tol, most_steps);
  method.write(theta.data(), multipliers.data());
  return n_steps;
}

const Bindings bindings([](nb::module_& module) {
  const auto any = nb::arg();
  const auto exact = nb::arg().noconvert();
  module.def("linear_narrow_newton", &narrow_newton, any, exact, any, any, any, any, exact,
             nb::arg().noconvert().none(), any, any, any, exact, exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix::linear
