// The sweeps of dual coordinate ascent; svm/_linear/coordinate_ascent.py explains the method.
// With V = double they serve one problem. With a vector they serve one problem in each lane, on the
// same rows, and every array that differs between the problems has the lane as its last axis.
#include <algorithm>
#include <limits>

#include "linear/loss.hpp"
#include "linear/selection.hpp"

namespace hingemix::linear {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class V>
V read(const double* array, Index k) {
  V value;
  std::memcpy(&value, array + k * (sizeof(V) / sizeof(double)), sizeof value);
  return value;
}

template <class V>
void write(double* array, Index k, V value) {
  std::memcpy(array + k * (sizeof(V) / sizeof(double)), &value, sizeof value);
}

template <class V>
double largest(V value) {
  if constexpr (std::is_same_v<V, double>) {
    return value;
  } else {
    return max_lanes(value);
  }
}

// The rows of `state`. The gap is the active rows' duality gap as the last full sweep met them.
enum State { kTotal, kOffset, kDual, kGap, kStateRows };

// Row k scores scale * x . weights - along_centre[k] * total + offset, where `weights` and `total`
// are the sums of cost * multiplier * (scale * x) and of cost * multiplier.
template <class V>
struct DualSweeps {
  static constexpr Index kProblems = sizeof(V) / sizeof(double);

  Rows rows;
  Selection selection;
  double scale;
  Loss loss;
  Vector<const double> norms, along_centre;
  // What a unit of the total adds to the offset at once, and again after each sweep.
  double coupling, intercept_step;
  // Between one and two: about how much longer a step is than the best one for its row alone.
  double relaxation;
  Vector<double> multipliers, weights;
  Matrix<double> state;
  std::uint64_t random_state;

  std::vector<Index> active{};
  Index position = 0, n_kept = 0;
  double sweep_gap[kProblems] = {}, sweep_violation = 0, shrink_beyond = kInfinity;

  V get(State row) const { return read<V>(state.data(), row); }
  void add(State row, V amount) { write(state.data(), row, get(row) + amount); }

  void activate(Selection chosen) {
    const Index *first = chosen.data(), *last = first + chosen.size(), limit = selection.size();
    require(std::all_of(first, last, [=](Index k) { return k >= 0 && k < limit; }),
            "a row index is out of range");
    active.assign(first, last);
    shrink_beyond = kInfinity;
    write(state.data(), kGap, V{} + kInfinity);
    start_sweep();
  }

  // SplitMix64, scaled to [0, bound).
  Index draw(Index bound) {
    std::uint64_t bits = random_state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return std::min(Index(double(Index(bits >> 11)) * 0x1p-53 * double(bound)), bound - 1);
  }

  void start_sweep() {
    for (Index count = active.size(); count > 1; --count)
      std::swap(active[count - 1], active[draw(count)]);
    position = n_kept = 0;
    sweep_violation = 0;
    write(sweep_gap, 0, V{});
  }

  void finish_sweep() {
    active.resize(n_kept);
    write(state.data(), kGap, read<V>(sweep_gap, 0));
    shrink_beyond = sweep_violation;
    add(kOffset, intercept_step * get(kTotal));
    start_sweep();
  }

  template <class View>
  V dot(const View& view, Index i) const {
    const double* w = weights.data();
    if constexpr (kProblems == 1) {
      return view.dot(i, w);
    } else {
      V sum{}, other{};
      view.for_each(i, [&](Index j, double value) {
        sum += value * read<V>(w, j);
        std::swap(sum, other);
      });
      return sum + other;
    }
  }

  template <class View>
  void add_row(const View& view, Index i, V factor) {
    double* w = weights.data();
    if constexpr (kProblems == 1) {
      view.add_to(i, factor, w);
    } else {
      view.for_each(i, [=](Index j, double x) { write(w, j, read<V>(w, j) + x * factor); });
    }
  }

  // Raises the dual through one row's multiplier. False if the row can leave the active set.
  template <class View>
  bool update(const View& view, Index k) {
    const Index i = selection.data()[k];
    const double centred = along_centre.data()[k], norm = norms.data()[k];
    const V old = read<V>(multipliers.data(), k), side = read<V>(loss.sides.data(), k);
    const V score = scale * dot(view, i) - centred * get(kTotal) + get(kOffset);
    const V residual = read<V>(loss.targets.data(), k) - score;

    // What the dual gains for each unit that the multiplier rises, or falls.
    const V slope = residual - loss.softness * old, tube = V{} + loss.epsilon;
    const V up = old < loss.highest(side) ? slope - (old < 0 ? -tube : tube) : V{} - kInfinity;
    const V down = old > loss.lowest(side) ? (old > 0 ? tube : -tube) - slope : V{} - kInfinity;
    const double violation = largest(lane_max(up, down));
    if (violation <= 0) return violation >= -shrink_beyond;
    sweep_violation = std::max(sweep_violation, violation);

    const V cost = read<V>(loss.costs.data(), k), curvature = cost * (norm / relaxation);
    // The next row waits for this one's result, but the division need not wait for the last row's.
    const V inverse = 1 / (curvature + loss.softness);
    const V fresh = loss.clip(loss.excess(residual + curvature * old) * inverse, side);
    const V change = cost * (fresh - old), before = loss.dual_term(old, residual);
    const V gap = cost * (loss.dual_term(loss.best_multipliers(residual, side), residual) - before);
    write(sweep_gap, 0, read<V>(sweep_gap, 0) + gap);
    add(kDual, cost * (loss.dual_term(fresh, residual) - before) - 0.5 * norm * change * change);
    add(kTotal, change);
    add(kOffset, (coupling - centred) * change);
    write(multipliers.data(), k, fresh);
    add_row(view, i, scale * change);
    return true;
  }

  template <class View>
  HINGEMIX_INLINE void prefetch(const View& view) const {
    const Index count = active.size();
    if (position + 8 < count) {
      const Index k = active[position + 8];
      __builtin_prefetch(selection.data() + k);
      __builtin_prefetch(norms.data() + k);
      __builtin_prefetch(along_centre.data() + k);
      __builtin_prefetch(multipliers.data() + k * kProblems);
      for (const double* array : {loss.targets.data(), loss.sides.data(), loss.costs.data()})
        __builtin_prefetch(array + k * kProblems);
    }
    if (position + 2 < count) view.prefetch(selection.data()[active[position + 2]]);
  }

  // Visits up to `budget` rows, until each gap is at most `share` of its dual. Returns how many.
  Index run(Index budget, double share) {
    return rows.visit([&](const auto& view) {
      Index visits = 0;
      while (visits < budget &&
             largest(get(kGap) - share * lane_max(get(kDual), -get(kDual))) > 0) {
        const Index count = active.size();
        const bool in_cache = count < (view.kSparse ? 1024 : 256);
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

template <class V>
void construct(DualSweeps<V>* self, const Rows& rows, Selection selection, double scale,
               const Loss& loss, Vector<const double> norms, Vector<const double> along_centre,
               double coupling, double intercept_step, double relaxation,
               Vector<double> multipliers, Vector<double> weights, Matrix<double> state,
               std::uint64_t seed) {
  constexpr Index lanes = DualSweeps<V>::kProblems;
  require_selection(rows, selection);
  require(norms.size() == selection.size() && along_centre.size() == selection.size() &&
              loss.size() == lanes * Index(selection.size()) &&
              Index(multipliers.size()) == loss.size() &&
              Index(weights.size()) == lanes * rows.n_columns() && state.shape(0) == kStateRows &&
              state.shape(1) == lanes,
          "shapes differ");
  new (self)
      DualSweeps<V>{rows,           selection,  scale,       loss,    norms, along_centre, coupling,
                    intercept_step, relaxation, multipliers, weights, state, seed};
}

template <class V>
void bind(nb::module_& module, const char* name) {
  const auto any = nb::arg();
  const auto exact = nb::arg().noconvert();
  nb::class_<DualSweeps<V>>(module, name)
      .def("__init__", &construct<V>, any, exact, any, any, exact, exact, any, any, any, exact,
           exact, exact, any)
      .def("activate", &DualSweeps<V>::activate, exact, ReleaseGil())
      .def("run", &DualSweeps<V>::run, ReleaseGil());
}

const Bindings bindings([](nb::module_& module) {
  bind<double>(module, "LinearDualSweeps");
  bind<Vec<double>>(module, "LinearLaneSweeps");
  module.attr("LINEAR_LANES") = kLanes<double>;
});

}  // namespace
}  // namespace hingemix::linear
