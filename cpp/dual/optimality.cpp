// Passes over all the dual variables: to make them feasible, to measure how far they are from
// optimal, and to find the worst.
#include "dual/optimality.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

namespace hingemix {
namespace {

// Brings a group's sum to its total: first by returning variables to zero, then by filling others.
void restore_total(const DualVariables& dual, int group, double total, double* beta) {
  const Index begin = dual.begin(group), end = dual.end(group);
  for (const bool may_fill : {false, true}) {
    long double sum = 0;
    double size = std::abs(total);
    for (Index i = begin; i < end; ++i) sum += beta[i], size += std::abs(beta[i]);
    const double sign = total > sum ? 1 : -1, rounding = 1e-14 * size;
    long double need = sign * (total - sum);
    // Free variables go first, since the others are more likely to stay at their bounds.
    for (const bool free : {true, false}) {
      for (Index i = begin; i < end && need > rounding; ++i) {
        if ((dual.can_rise(i) && dual.can_fall(i)) != free) continue;
        const double goal = !may_fill ? 0 : sign > 0 ? dual.upper[i] : dual.lower[i];
        const double room = sign * (goal - beta[i]);
        if (room <= 0) continue;
        beta[i] = room <= need + rounding ? goal : double(beta[i] + sign * need);
        need -= room;
      }
    }
  }
}

// Moves each problem's beta to a feasible point nearby. Problem p has the variables from starts[p]
// on, with any second group from splits[p] on, and totals[p] has the sum of each group.
void make_feasible(Matrix<double> table, Vector<const Index> starts, Vector<const Index> splits,
                   Matrix<const double> totals) {
  require(starts.size() == splits.size() + 1 && totals.shape(0) == splits.size() &&
              totals.shape(1) == 2,
          "shapes differ");
  const DualVariables all(Matrix<const double>(table), table.shape(1));
  for (Index p = 0; p < Index(splits.size()); ++p) {
    const DualVariables dual = all.part(starts(p), splits(p), starts(p + 1));
    double* beta = &table(DualVariables::kBetaLine, starts(p));
    for (Index i = 0; i < dual.size; ++i) {
      beta[i] = std::clamp(beta[i], dual.lower[i], dual.upper[i]);
      // A variable left within rounding of its bound would pass for a free one.
      for (const double bound : {dual.lower[i], dual.upper[i]}) {
        if (std::abs(beta[i] - bound) <= 1e-11 * std::abs(beta[i])) beta[i] = bound;
      }
    }
    for (int group = 0; group < dual.n_groups(); ++group)
      restore_total(dual, group, totals(p, group), beta);
  }
}

auto optimality(Matrix<const double> table, Index split, std::optional<Vector<const double>> errors,
                bool is_one_sided) {
  require(!errors || errors->size() == table.shape(1), "lengths differ");
  const Optimality found =
      optimality_of(DualVariables(table, split), errors ? errors->data() : nullptr, is_one_sided);
  return std::tuple{found.violation, found.primal,       found.dual,
                    found.beta_sum,  found.beta_squared, found.levels};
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

// Fills `out` with the variables that most need to rise and to fall, sorted; returns how many there
// are.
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

Index unsettled(Matrix<const double> table, Index split, double slack, Vector<Index> out) {
  const DualVariables dual(table, split);
  require(Index(out.size()) == dual.size, "lengths differ");
  return list_unsettled(dual, slack, out.data());
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  // These take a few microseconds, less than handing over the GIL would.
  module.def("dual_optimality", &optimality, exact, nb::arg(), nb::arg().noconvert().none(),
             nb::arg());
  module.def("unsettled_variables", &unsettled, exact, nb::arg(), nb::arg(), exact);
  module.def("make_feasible", &make_feasible, exact, exact, exact, exact);
  module.def("worst_violators", &worst_violators, exact, nb::arg(), exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix
