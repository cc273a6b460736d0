// The votes of one-vs-one classification. svm/_kernel/model.py gives the order of the pairs.
#include <algorithm>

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
  for (Index i = 0; i < n_samples; ++i) {
    double *wins = votes.data() + i * n_classes, *sums = margins.data() + i * n_classes;
    std::fill_n(wins, n_classes, 0.0);
    std::fill_n(sums, n_classes, 0.0);
    for (Index first = 0, pair = 0; first < n_classes; ++first) {
      Index own_wins = 0;
      double own_sum = sums[first];
      for (Index second = first + 1; second < n_classes; ++second, ++pair) {
        const double decision = values(i, pair);
        const int is_won = decision > 0;
        own_wins += is_won, wins[second] += 1 - is_won;
        own_sum += decision, sums[second] -= decision;
      }
      wins[first] += own_wins, sums[first] = own_sum;
    }
  }
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  module.def("count_votes", &count_votes, nb::arg(), exact, exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix
