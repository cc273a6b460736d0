// Sums of a loss and of its derivatives over rows.
#include "linear/loss.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <algorithm>

namespace hingemix::linear {
namespace {

using Doubles = Vec<double>;
using Input = Vector<const double>;
constexpr int kWidth = kLanes<double>;

// Calls visit(at, count, read), where read(array) is the vector at `at`, padded with zeros.
// Padding has no cost, so it adds nothing to a sum.
template <class Visit>
void for_vectors(Index size, Visit visit) {
  Index at = 0;
  for (; at + kWidth <= size; at += kWidth)
    visit(at, kWidth, [at](const Input& array) { return load(array.data() + at); });
  if (at == size) return;
  visit(at, size - at, [=](const Input& array) {
    double padded[kWidth] = {};
    std::copy(array.data() + at, array.data() + size, padded);
    return load(padded);
  });
}

double value(const Loss& loss, Input scores) {
  require(Index(scores.size()) == loss.size(), "lengths differ");
  Doubles sum{};
  for_vectors(loss.size(), [&](Index, Index, auto read) {
    const Doubles residual = read(loss.targets) - read(scores);
    sum += read(loss.costs) *
           loss.dual_term(loss.best_multipliers(residual, read(loss.sides)), residual);
  });
  return sum_lanes(sum);
}

// Writes each row's best multiplier, and whether its loss is curved there.
void best_multipliers(const Loss& loss, Input scores, Vector<double> multipliers,
                      Vector<bool> curved) {
  require(Index(scores.size()) == loss.size() && multipliers.size() == scores.size() &&
              curved.size() == scores.size(),
          "lengths differ");
  for_vectors(loss.size(), [&](Index at, Index count, auto read) {
    const Doubles side = read(loss.sides);
    const Doubles best = loss.best_multipliers(read(loss.targets) - read(scores), side);
    const auto flags = loss.is_curved(best, side);
    std::memcpy(multipliers.data() + at, &best, count * sizeof(double));
    for (Index k = 0; k < count; ++k) curved.data()[at + k] = flags[k] & 1;
  });
}

// The first two derivatives by `step` of the loss at scores + step * change.
std::pair<double, double> derivatives(const Loss& loss, Input scores, Input change, double step) {
  require(Index(scores.size()) == loss.size() && change.size() == scores.size(), "lengths differ");
  Doubles slope{}, curvature{};
  for_vectors(loss.size(), [&](Index, Index, auto read) {
    const Doubles side = read(loss.sides), rate = read(change), weighted = read(loss.costs) * rate;
    const Doubles best =
        loss.best_multipliers(read(loss.targets) - read(scores) - step * rate, side);
    slope -= weighted * best;
    curvature += loss.is_curved(best, side) ? weighted * rate : Doubles{};
  });
  return {sum_lanes(slope), sum_lanes(curvature) / loss.softness};
}

// Sums of cost * a over the positive and the negative multipliers, both as sizes.
std::pair<double, double> totals(const Loss& loss, Input multipliers) {
  require(Index(multipliers.size()) == loss.size(), "lengths differ");
  Doubles positive{}, negative{};
  for_vectors(loss.size(), [&](Index, Index, auto read) {
    const Doubles weighted = read(loss.costs) * read(multipliers);
    positive += lane_max(weighted, Doubles{});
    negative -= lane_min(weighted, Doubles{});
  });
  return {sum_lanes(positive), sum_lanes(negative)};
}

// The loss's share of the dual objective at k * multipliers is k * first - k^2 * second / 2.
std::pair<double, double> dual_terms(const Loss& loss, Input multipliers) {
  require(Index(multipliers.size()) == loss.size(), "lengths differ");
  Doubles linear{}, quadratic{};
  for_vectors(loss.size(), [&](Index, Index, auto read) {
    const Doubles a = read(multipliers), cost = read(loss.costs);
    linear += cost * (a * read(loss.targets) - loss.epsilon * lane_max(a, -a));
    quadratic += cost * a * a;
  });
  return {sum_lanes(linear), loss.softness * sum_lanes(quadratic)};
}

// How far one projected step of ascent would move each multiplier. Returns the largest move.
double violations(const Loss& loss, Input scores, Input multipliers, Vector<double> out) {
  require(Index(scores.size()) == loss.size() && multipliers.size() == scores.size() &&
              out.size() == scores.size(),
          "lengths differ");
  Doubles largest{};
  for_vectors(loss.size(), [&](Index at, Index count, auto read) {
    const Doubles a = read(multipliers), pushed = a + (read(loss.targets) - read(scores));
    const Doubles move = a - loss.clip(loss.excess(pushed) / (1 + loss.softness), read(loss.sides));
    const Doubles size = lane_max(move, -move);
    largest = lane_max(largest, size);
    std::memcpy(out.data() + at, &size, count * sizeof(double));
  });
  return max_lanes(largest);
}

void construct(Loss* loss, Input targets, Input sides, Input costs, double epsilon, double softness,
               double cap) {
  require(sides.size() == targets.size() && costs.size() == targets.size(), "lengths differ");
  new (loss) Loss{{epsilon, softness, cap}, targets, sides, costs};
}

const Bindings bindings([](nb::module_& module) {
  const auto any = nb::arg();
  const auto exact = nb::arg().noconvert();
  nb::class_<Loss>(module, "LinearLoss")
      .def("__init__", &construct, exact, exact, exact, any, any, any)
      .def("value", &value, exact, ReleaseGil())
      .def("best_multipliers", &best_multipliers, exact, exact, exact, ReleaseGil())
      .def("derivatives", &derivatives, exact, exact, any, ReleaseGil())
      .def("totals", &totals, exact, ReleaseGil())
      .def("dual_terms", &dual_terms, exact, ReleaseGil())
      .def("violations", &violations, exact, exact, exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix::linear
