// The votes of one-vs-one classification. svm/_kernel/model.py gives the order of the pairs.
#include <algorithm>
#include <vector>

#include "binding.hpp"
#include "simd.hpp"

namespace hingemix {
namespace {

// For each sample and class: the pairs that the class wins, and the sum of its signed decisions.
// `decisions` may have any strides.
void count_votes(nb::ndarray<const double, nb::ndim<2>, nb::device::cpu> decisions,
                 Matrix<double> votes, Matrix<double> margins) {
  const Index n_samples = votes.shape(0), n_classes = votes.shape(1);
  require(Index(decisions.shape(0)) == n_samples && Index(margins.shape(0)) == n_samples &&
              Index(margins.shape(1)) == n_classes &&
              Index(decisions.shape(1)) == n_classes * (n_classes - 1) / 2,
          "shapes differ");
  const auto values = decisions.view();
  // Each lane is a sample.
  constexpr int lanes = kLanes<double>;
  const Vec<double> one = broadcast(1.0), zero{};
  std::vector<Vec<double>> wins, sums;
  for (Index top = 0; top < n_samples; top += lanes) {
    const Index count = std::min<Index>(lanes, n_samples - top);
    const auto read = [&](Index pair) {
      if (count == 1) return broadcast(values(top, pair));
      if (count == lanes && values.stride(0) == 1) return load(&values(top, pair));
      Vec<double> some{};
      for (int lane = 0; lane < count; ++lane) some[lane] = values(top + lane, pair);
      return some;
    };
    wins.assign(n_classes, zero), sums.assign(n_classes, zero);
    for (Index first = 0, pair = 0; first < n_classes; ++first) {
      Vec<double> own_wins = wins[first], own_sum = sums[first];
      for (Index second = first + 1; second < n_classes; ++second, ++pair) {
        const Vec<double> decision = read(pair), won = decision > 0 ? one : zero;
        own_wins += won, wins[second] += one - won;
        own_sum += decision, sums[second] -= decision;
      }
      for (int lane = 0; lane < count; ++lane) {
        votes.data()[(top + lane) * n_classes + first] = own_wins[lane];
        margins.data()[(top + lane) * n_classes + first] = own_sum[lane];
      }
    }
  }
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  module.def("count_votes", &count_votes, nb::arg(), exact, exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix
