// Coordinate descent on a quadratic plus the sum of thresholds[j] * |point[j]|.
// Both forms sweep until no coordinate's slope is off by more than `tolerance`, or `sweeps` times,
// and return the largest such error that the last sweep met.
#include <algorithm>
#include <cmath>

#include "rows.hpp"

namespace hingemix::linear {
namespace {

using Input = Vector<const double>;

// slope(j) and curvature(j) describe the quadratic, and move(j, change) keeps them up to date.
template <class Slope, class Curvature, class Move>
double descend(Input thresholds, Vector<double> point, Index sweeps, double tolerance, Slope slope,
               Curvature curvature, Move move) {
  require(thresholds.size() == point.size(), "lengths differ");
  double worst = 0;
  for (Index sweep = 0; sweep < sweeps; ++sweep) {
    worst = 0;
    for (Index j = 0; j < Index(point.size()); ++j) {
      const double old = point.data()[j], threshold = thresholds.data()[j];
      const double pushed = curvature(j) * old - slope(j);
      const double fresh = (pushed - std::clamp(pushed, -threshold, threshold)) / curvature(j);
      if (fresh == old) continue;
      worst = std::max(worst, std::abs(fresh - old) * curvature(j));
      point.data()[j] = fresh;
      move(j, fresh - old);
    }
    if (worst <= tolerance) break;
  }
  return worst;
}

// `slopes` is the quadratic's gradient at `point`, and moves with it.
double on_hessian(Matrix<const double> hessian, Input thresholds, Vector<double> point,
                  Vector<double> slopes, Index sweeps, double tolerance) {
  const Index size = point.size();
  require(Index(hessian.shape(0)) == size && Index(hessian.shape(1)) == size &&
              Index(slopes.size()) == size,
          "shapes differ");
  const DenseRows<double> rows{hessian.data(), size, size};
  return descend(
      thresholds, point, sweeps, tolerance, [&](Index j) { return slopes.data()[j]; },
      [&](Index j) { return rows.row(j)[j]; },
      [&](Index j, double change) { rows.add_to(j, change, slopes.data()); });
}

// The Hessian is A'A + diag(damping), and `columns` holds the columns of A. The gradient at `point`
// is slopes + A' image; `slopes` and `image` move with it.
double on_columns(const Rows& columns, Input diagonal, Input damping, Input thresholds,
                  Vector<double> point, Vector<double> slopes, Vector<double> image, Index sweeps,
                  double tolerance) {
  for (std::size_t size : {diagonal.size(), damping.size(), point.size(), slopes.size()})
    require(Index(size) == columns.n_rows(), "shapes differ");
  require(Index(image.size()) == columns.n_columns(), "shapes differ");
  return columns.visit([&](const auto& view) {
    return descend(
        thresholds, point, sweeps, tolerance,
        [&](Index j) { return slopes.data()[j] + view.dot(j, image.data()); },
        [&](Index j) { return diagonal.data()[j]; },
        [&](Index j, double change) {
          view.add_to(j, change, image.data());
          slopes.data()[j] += damping.data()[j] * change;
        });
  });
}

const Bindings bindings([](nb::module_& module) {
  const auto any = nb::arg();
  const auto exact = nb::arg().noconvert();
  module.def("lasso_on_hessian", &on_hessian, exact, exact, exact, exact, any, any, ReleaseGil());
  module.def("lasso_on_columns", &on_columns, any, exact, exact, exact, exact, exact, exact, any,
             any, ReleaseGil());
});

}  // namespace
}  // namespace hingemix::linear
