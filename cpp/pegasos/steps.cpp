// A stretch of Pegasos steps for several one-vs-rest problems that visit the same rows.
// svm/_pegasos/_solver.py derives the form used here.
#include <nanobind/stl/optional.h>

#include <limits>
#include <optional>

#include "rows.hpp"

namespace hingemix {
namespace {

void pegasos_steps(const Rows& rows, Vector<const std::int32_t> codes,
                   std::optional<Vector<const double>> weights, Vector<const Index> visits,
                   Index steps_done, double lamda, double bias_square, Index first_class,
                   Matrix<double> sums, std::optional<Matrix<double>> timed_sums) {
  const Index n_rows = rows.n_rows(), width = rows.n_columns(), count = visits.size();
  const Index n_problems = sums.shape(0);
  require(Index(codes.size()) == n_rows && Index(sums.shape(1)) == width + 1, "shapes differ");
  for (Index at = 0; at < count; ++at)
    require(visits(at) >= 0 && visits(at) < n_rows, "a row is out of range");
  rows.visit([&](const auto& view) {
    for (Index at = 0; at < count; ++at) {
      if (at + 4 < count) view.prefetch(visits(at + 4));
      const Index i = visits(at), done = steps_done + at;
      const double threshold = done ? lamda * done : std::numeric_limits<double>::infinity();
      for (Index k = 0; k < n_problems; ++k) {
        double* sum = sums.data() + k * (width + 1);
        const double sign = codes(i) == first_class + k ? 1 : -1;
        if (sign * (view.dot(i, sum) + bias_square * sum[width]) >= threshold) continue;
        const double factor = weights ? sign * (*weights)(i) : sign;
        view.add_to(i, factor, sum);
        sum[width] += factor;
        if (!timed_sums) continue;
        double* timed = timed_sums->data() + k * (width + 1);
        view.add_to(i, factor * done, timed);
        timed[width] += factor * done;
      }
    }
  });
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  const auto optional = nb::arg().noconvert().none();
  module.def("pegasos_steps", &pegasos_steps, nb::arg(), exact, optional, exact, nb::arg(),
             nb::arg(), nb::arg(), nb::arg(), exact, optional, ReleaseGil());
});

}  // namespace
}  // namespace hingemix
