// Passes over all the dual variables: to make them feasible, to measure how far they are from
// optimal, and to find the worst.
#include "dual/optimality.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include <span>
#include <vector>

#include "buffer.hpp"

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

// A value that at least `count` of the scores reach, and usually not many more. The scores are
// dealt into twice that many groups, and this is the median of the groups' highest.
double lower_bound_of_best(std::span<const double> scores, Index count) {
  const Index size = scores.size(), n_groups = 2 * count;
  if (size < n_groups) return -kInfinity;
  std::vector<double> highest(n_groups, -kInfinity);
  for (Index start = 0; start < size; start += n_groups) {
    for (Index g = 0; g < std::min(n_groups, size - start); ++g)
      highest[g] = lane_max(scores[start + g], highest[g]);
  }
  std::nth_element(highest.begin(), highest.begin() + count, highest.end());
  return highest[count];
}

// Lists the `count` highest scores, and of equal ones the first, in no order. Minus infinity is
// never listed. `listed` needs room for all.
std::span<const Index> list_best(std::span<const double> scores, Index count, Index* listed) {
  const double bar =
      std::max(lower_bound_of_best(scores, count), std::numeric_limits<double>::lowest());
  const auto lanes_reach = [&](Index i) {
    return positive_lanes<double>(load(&scores[i]) >= bar ? broadcast(1.0) : Doubles{});
  };
  const auto reaches = [&](Index i) { return scores[i] >= bar; };
  Index* end = listed + list_where(0, scores.size(), listed, lanes_reach, reaches);
  if (end - listed > count) {
    std::nth_element(listed, listed + count, end, [&](Index i, Index j) {
      return (scores[i] > scores[j]) | ((scores[i] == scores[j]) & (i < j));
    });
    end = listed + count;
  }
  return {listed, end};
}

// Fills `out` with the variables that most need to rise and to fall, sorted; returns how many there
// are.
Index worst_violators(Matrix<const double> table, Index split, Vector<Index> out) {
  const DualVariables dual(table, split);
  const Index each = out.size() / (2 * dual.n_groups());
  require(each > 0, "there is no room for a violating pair");
  const Buffer<double> scores(dual.size);
  std::vector<std::uint64_t> marks(dual.size / 64 + 1);
  const Buffer<Index> listed(dual.size);
  for (int group = 0; group < dual.n_groups(); ++group) {
    const Index begin = dual.begin(group), size = dual.end(group) - begin;
    for (const auto& [sign, bounds] : {std::pair{1.0, dual.upper}, {-1.0, dual.lower}}) {
      for (Index i = begin; i < begin + size; ++i) {
        const double score = sign * dual.residual[i];
        scores[i - begin] = sign * dual.beta[i] < sign * bounds[i] ? score : -kInfinity;
      }
      for (const Index i : list_best({scores.data(), std::size_t(size)}, each, listed.data()))
        marks[(begin + i) / 64] |= std::uint64_t(1) << (begin + i) % 64;
    }
  }
  Index count = 0;
  for (Index word = 0; word < std::ssize(marks); ++word) {
    for (auto bits = marks[word]; bits; bits &= bits - 1)
      out(count++) = 64 * word + std::countr_zero(bits);
  }
  return count;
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
