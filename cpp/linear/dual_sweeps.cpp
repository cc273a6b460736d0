// The sweeps of dual coordinate ascent; svm/_linear/_coordinate.py explains the method.
#include <algorithm>
#include <cmath>
#include <limits>

#include "linear/loss.hpp"
#include "linear/selection.hpp"

namespace hingemix::linear {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Row k scores scale * x . weights - along_centre[k] * total + offset, where `weights` and `total`
// are the sums of cost * multiplier * (scale * x) and of cost * multiplier.
struct DualSweeps {
  Rows rows;
  Selection selection;
  double scale;
  Loss loss;
  Vector<const double> norms, along_centre;
  // What a unit of `total` adds to `offset` at once, and again after each sweep.
  double coupling, pull;
  Vector<double> multipliers, weights;
  std::uint64_t random_state;

  double total = 0, offset = 0;
  // The duality gap of the active rows and the gain in the dual, as the last full sweep met them.
  double gap = kInfinity, gain = 0;
  std::vector<Index> active{};
  Index position = 0, n_kept = 0;
  double sweep_gap = 0, sweep_violation = 0, shrink_beyond = kInfinity;

  void activate(Selection chosen) {
    active.assign(chosen.data(), chosen.data() + chosen.size());
    for (Index k : active) require(k >= 0 && k < loss.size(), "a row index is out of range");
    gap = shrink_beyond = kInfinity;
    start_sweep();
  }

  // SplitMix64, scaled to [0, bound).
  Index draw(Index bound) {
    std::uint64_t bits = random_state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return std::min(Index(double(bits >> 11) * 0x1p-53 * double(bound)), bound - 1);
  }

  void start_sweep() {
    for (Index count = active.size(); count > 1; --count)
      std::swap(active[count - 1], active[draw(count)]);
    position = n_kept = 0;
    sweep_gap = sweep_violation = 0;
  }

  void finish_sweep() {
    active.resize(n_kept);
    gap = sweep_gap;
    shrink_beyond = sweep_violation;
    offset += pull * total;
    start_sweep();
  }

  // Maximises the dual over one multiplier. False if the row can leave the active set.
  template <class View>
  bool update(const View& view, Index k) {
    const Index i = selection.data()[k];
    const double old = multipliers.data()[k], side = loss.sides.data()[k];
    const double cost = loss.costs.data()[k], centred = along_centre.data()[k];
    const double score = scale * view.dot(i, weights.data()) - centred * total + offset;
    const double residual = loss.targets.data()[k] - score, slope = residual - loss.softness * old;

    // What the dual gains for each unit that the multiplier rises, or falls.
    const double up =
        old < loss.highest(side) ? slope - (old < 0 ? -1 : 1) * loss.epsilon : -kInfinity;
    const double down =
        old > loss.lowest(side) ? -slope - (old > 0 ? -1 : 1) * loss.epsilon : -kInfinity;
    const double violation = std::max(up, down);
    if (violation <= 0) return violation >= -shrink_beyond;
    sweep_violation = std::max(sweep_violation, violation);
    const double before = loss.payoff(old, residual);
    sweep_gap += cost * (loss.payoff(loss.respond(residual, side), residual) - before);

    const double stiffness = cost * norms.data()[k];
    const double fresh =
        loss.clip(loss.excess(residual + stiffness * old) / (stiffness + loss.softness), side);
    const double change = cost * (fresh - old);
    gain +=
        cost * (loss.payoff(fresh, residual) - before) - 0.5 * change * change * norms.data()[k];
    multipliers.data()[k] = fresh;
    view.add_to(i, scale * change, weights.data());
    total += change;
    offset += (coupling - centred) * change;
    return true;
  }

  template <class View>
  void prefetch(const View& view) const {
    const Index count = active.size();
    if (position + 8 < count) {
      const Index k = active[position + 8];
      __builtin_prefetch(selection.data() + k);
      for (const double* array : {loss.targets.data(), loss.sides.data(), loss.costs.data(),
                                  norms.data(), along_centre.data()})
        __builtin_prefetch(array + k);
      __builtin_prefetch(multipliers.data() + k);
    }
    if (position + 2 < count) view.prefetch(selection.data()[active[position + 2]]);
  }

  // Visits up to `budget` rows, until the gap is at most `share` of `gain`. Returns how many.
  Index run(Index budget, double share) {
    return rows.visit([&](const auto& view) {
      Index visits = 0;
      while (visits < budget && !(gap <= share * std::abs(gain))) {
        const Index count = active.size();
        const bool in_cache = count < 256;
        for (; position < count && visits < budget; ++position, ++visits) {
          if (!in_cache) prefetch(view);
          const Index k = active[position];
          active[n_kept] = k;
          n_kept += update(view, k);
        }
        if (position == count) finish_sweep();
        if (count == 0) break;
      }
      return visits;
    });
  }
};

void construct(DualSweeps* self, const Rows& rows, Selection selection, double scale,
               const Loss& loss, Vector<const double> norms, Vector<const double> along_centre,
               double coupling, double pull, Vector<double> multipliers, Vector<double> weights,
               std::uint64_t seed) {
  require_selection(rows, selection);
  for (std::size_t size : {selection.size(), norms.size(), along_centre.size(), multipliers.size()})
    require(Index(size) == loss.size(), "lengths differ");
  require(Index(weights.size()) == rows.n_columns(), "shapes differ");
  new (self) DualSweeps{rows,     selection, scale,       loss,    norms, along_centre,
                        coupling, pull,      multipliers, weights, seed};
}

const Bindings bindings([](nb::module_& module) {
  const auto any = nb::arg();
  const auto exact = nb::arg().noconvert();
  nb::class_<DualSweeps>(module, "LinearDualSweeps")
      .def("__init__", &construct, any, exact, any, any, exact, exact, any, any, exact, exact, any)
      .def("activate", &DualSweeps::activate, exact, ReleaseGil())
      .def("run", &DualSweeps::run, ReleaseGil())
      .def_rw("total", &DualSweeps::total)
      .def_rw("offset", &DualSweeps::offset)
      .def_rw("gain", &DualSweeps::gain)
      .def_ro("gap", &DualSweeps::gap);
});

}  // namespace
}  // namespace hingemix::linear
