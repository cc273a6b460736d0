// One pass of EM over complete rows. It computes the responsibilities of one tile, adds that
// tile's moments, and discards them.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <cmath>
#include <optional>

#include "mixture/moments.hpp"

namespace hingemix::mixture {
namespace {

// How the responsibilities of a row without a label are found.
enum Rule {
  kPosterior,  // by Bayes' rule
  kEvenly,     // in equal parts, and no density is computed
};

// Smaller responsibilities are far below the rounding of a row's largest, and count as zero.
template <class T>
constexpr T kNegligible = sizeof(T) == 8 ? 1e-19 : 1e-9;

template <class T>
Densities<T> checked_densities(const Table& table, int form, Vector<const T> offsets,
                               Matrix<const T> means, Matrix<const T> factors) {
  const Index n = offsets.size(), d = table.shape(1);
  require(form >= kLinear && form <= kTransposed, "unknown form");
  require(n > 0 && d > 0 && Index(means.shape(0)) == (form == kLinear ? 1 : n) &&
              Index(means.shape(1)) == d && Index(factors.shape(0)) == n &&
              Index(factors.shape(1)) == (form >= kTriangular ? d * d : d),
          "shapes differ");
  return {Form(form), n, d, offsets.data(), means.data(), factors.data()};
}

// Rules out every other component for the rows whose label is not negative.
template <class T>
void apply_labels(const Index* labels, Index count, Index n_components, T* values) {
  for (Index i = 0; i < count; ++i) {
    if (labels[i] < 0) continue;
    require(labels[i] < n_components, "a label is out of range");
    for (Index k = 0; k < n_components; ++k) {
      if (k != labels[i]) values[k * kStripRows<T> + i] = -std::numeric_limits<T>::infinity();
    }
  }
}

// Scales relative densities to weighted responsibilities, and notes which are not zero.
template <class T>
void to_responsibilities(const Normaliser<T>& found, const T* weights, Index n_components,
                         T* values, std::uint64_t* masks) {
  Vec<T> scale[kStripVectors];
  HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
    scale[v] = load(weights + v * kLanes<T>) / found.sum[v];
  }
  for (Index k = 0; k < n_components; ++k) {
    std::uint64_t mask = 0;
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      T* at = values + k * kStripRows<T> + v * kLanes<T>;
      const Vec<T> responsibility = (load(at) > kNegligible<T> ? load(at) : Vec<T>{}) * scale[v];
      mask |= positive_lanes<T>(responsibility) << (v * kLanes<T>);
      store(at, responsibility);
    }
    masks[k * kTileStrips<T>] = mask;
  }
}

// Sums over rows of the largest log-density, and of minus the log of the largest responsibility.
template <class T>
struct Likelihood {
  Vec<double> largest{}, entropy{};

  void add(const Normaliser<T>& found, const T* weights) {
    T tops[kStripRows<T>], logs[kStripRows<T>];
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      store(tops + v * kLanes<T>, found.largest[v]);
      store(logs + v * kLanes<T>, log_lanes<T>(found.sum[v]));
    }
    HINGEMIX_UNROLL for (int i = 0; i < kStripRows<T>; i += kLanes<double>) {
      largest += load_as<double>(weights + i) * load_as<double>(tops + i);
      entropy += load_as<double>(weights + i) * load_as<double>(logs + i);
    }
  }
};

void mirror_lower_triangle(double* matrix, Index d) {
  // A band of rows at a time, so that whole cache lines are written.
  constexpr Index band = kCacheLine / sizeof(double);
  for (Index top = 0; top < d; top += band) {
    const Index bottom = std::min(d, top + band);
    for (Index j = 0; j < bottom; ++j) {
      for (Index i = std::max(top, j + 1); i < bottom; ++i) matrix[j * d + i] = matrix[i * d + j];
    }
  }
}

// Row k of `out` becomes component k's count, first moments and second moments about centres[k].
// Returns the log-likelihood, and the sum of minus the log of each row's largest responsibility.
template <class T>
std::pair<double, double> em_moments(const Table& table, Index start, Index stop,
                                     std::optional<Vector<const double>> weights,
                                     std::optional<Vector<const Index>> labels, int rule, int form,
                                     Vector<const T> offsets, Matrix<const T> means,
                                     Matrix<const T> factors, Matrix<const T> centres,
                                     Matrix<double> out) {
  constexpr int strip_rows = kStripRows<T>;
  const Densities<T> model = checked_densities(table, form, offsets, means, factors);
  const Index n = model.n_components, d = model.width, stride = n * strip_rows;
  const Index per_component = 1 + d + second_moments(model.form, d);
  require(form != kTransposed, "moments need the factors by rows");
  require(0 <= start && start < stop && stop <= Index(table.shape(0)), "the rows are out of range");
  require((!weights || weights->size() == table.shape(0)) &&
              (!labels || labels->size() == table.shape(0)) && Index(centres.shape(0)) == n &&
              Index(centres.shape(1)) == d && Index(out.shape(0)) == n &&
              Index(out.shape(1)) == per_component,
          "shapes differ");
  std::fill_n(out.data(), out.size(), 0.0);
  // Weights are scaled to at most 1, which the working precision can hold.
  const double unit =
      weights ? *std::max_element(weights->data() + start, weights->data() + stop) : 1;
  if (unit <= 0) return {0, 0};

  Tile<T> tile(table, stop - start);
  Moments<T> moments(tile, model.form);
  Likelihood<T> likelihood;
  ZeroSkippingDensities<T> densities(model);
  const Buffer<T> responsibilities(n * tile.capacity), padded_centres(n * d + kLanes<T>);
  const Buffer<std::uint64_t> masks(n * kTileStrips<T>);
  store(std::copy_n(centres.data(), n * d, padded_centres.data()), Vec<T>{});
  // With few components they would fetch only part of a strip, and with many, far too much.
  const Index strips_fetched = n * kCacheLine / (strip_rows * sizeof(T));
  const bool densities_fetch =
      rule == kPosterior && form == kTriangular && strips_fetched >= 1 && strips_fetched <= 4;

  for (Index top = start; top < stop; top += kTileRows<T>) {
    tile.read(top, std::min<Index>(kTileRows<T>, stop - top));
    // Each stage takes the whole tile. With few features, the stages of one strip would wait for
    // each other, while the strips of one stage overlap.
    for (Index s = 0; s < tile.n_strips; ++s) {
      const Index first = top + s * strip_rows, count = std::min<Index>(strip_rows, stop - first);
      T* values = responsibilities.data() + s * stride;
      tile.transpose(s, densities_fetch);
      if (rule == kEvenly) {
        std::fill_n(values, stride, T(0));
      } else {
        densities(tile.strip(s), values,
                  densities_fetch ? tile.row((s + 1) * strip_rows) : nullptr);
      }
      if (labels) apply_labels(labels->data() + first, count, n, values);
    }
    Normaliser<T> found[kTileStrips<T>];
    for (Index s = 0; s < tile.n_strips; ++s)
      found[s] = exponentiate(responsibilities.data() + s * stride, n);
    T row_weights[kTileRows<T>];
    std::fill_n(row_weights, tile.n_rows, T(1));
    std::fill(row_weights + tile.n_rows, row_weights + tile.n_strips * strip_rows, T(0));
    for (Index i = 0; weights && i < tile.n_rows; ++i)
      row_weights[i] = weights->data()[top + i] / unit;
    for (Index s = 0; s < tile.n_strips; ++s)
      likelihood.add(found[s], row_weights + s * strip_rows);
    for (Index s = 0; s < tile.n_strips; ++s) {
      to_responsibilities(found[s], row_weights + s * strip_rows, n,
                          responsibilities.data() + s * stride, masks.data() + s);
    }
    for (Index k = 0; k < n; ++k) {
      double* sums = out.data() + k * per_component;
      moments.add({responsibilities.data() + k * strip_rows, stride,
                   masks.data() + k * kTileStrips<T>, padded_centres.data() + k * d, sums, sums + 1,
                   sums + 1 + d});
    }
  }

  for (Index k = 0; form == kTriangular && k < n; ++k)
    mirror_lower_triangle(out.data() + k * per_component + 1 + d, d);
  for (Index at = 0; weights && at < n * per_component; ++at) out.data()[at] *= unit;
  const double entropy = unit * sum_lanes(likelihood.entropy);
  return {unit * sum_lanes(likelihood.largest) + entropy, entropy};
}

// For the rows from `start`: the log-density, the most probable component, and the
// responsibilities if they are asked for.
template <class T>
void em_scores(const Table& table, Index start, int form, Vector<const T> offsets,
               Matrix<const T> means, Matrix<const T> factors, Vector<double> log_density,
               Vector<Index> labels, std::optional<Matrix<T>> responsibilities) {
  constexpr int strip_rows = kStripRows<T>;
  const Densities<T> model = checked_densities(table, form, offsets, means, factors);
  const Index n = model.n_components, n_rows = log_density.size();
  require(start >= 0 && start + n_rows <= Index(table.shape(0)), "the rows are out of range");
  require(Index(labels.size()) == n_rows &&
              (!responsibilities || (Index(responsibilities->shape(0)) == n_rows &&
                                     Index(responsibilities->shape(1)) == n)),
          "shapes differ");

  Tile<T> tile(table, strip_rows);
  const Buffer<T> scratch(n * strip_rows);
  T* values = scratch.data();
  for (Index first = 0; first < n_rows; first += strip_rows) {
    tile.read(start + first, std::min<Index>(strip_rows, n_rows - first));
    tile.transpose(0);
    if (form == kTransposed) {
      transposed_densities(model, tile.strip(0), tile.n_rows, values);
    } else {
      log_densities(model, tile.strip(0), values);
    }
    const Normaliser<T> found = exponentiate(values, n);
    for (int v = 0; v < kStripVectors; ++v) {
      const T* densities = values + v * kLanes<T>;
      const Vec<T> logs = log_lanes<T>(found.sum[v]), scale = 1 / found.sum[v];
      Vec<IntLike<T>> best{};
      for (IntLike<T> k = n - 1; k >= 0; --k)
        best = load(densities + k * strip_rows) == 1 ? broadcast(k) : best;
      for (Index i = 0; i < std::min<Index>(kLanes<T>, tile.n_rows - v * kLanes<T>); ++i) {
        const Index row = first + v * kLanes<T> + i;
        log_density.data()[row] = double(found.largest[v][i]) + logs[i];
        labels.data()[row] = best[i];
        for (Index k = 0; responsibilities && k < n; ++k)
          responsibilities->data()[row * n + k] = densities[k * strip_rows + i] * scale[i];
      }
    }
  }
}

template <class T>
void bind_precision(nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  const auto optional = nb::arg().noconvert().none();
  module.def("em_moments", &em_moments<T>, exact, nb::arg(), nb::arg(), optional, optional,
             nb::arg(), nb::arg(), exact, exact, exact, exact, exact, ReleaseGil());
  module.def("em_scores", &em_scores<T>, exact, nb::arg(), nb::arg(), exact, exact, exact, exact,
             exact, optional, ReleaseGil());
}

const Bindings bindings([](nb::module_& module) {
  bind_precision<double>(module);
  bind_precision<float>(module);
});

}  // namespace
}  // namespace hingemix::mixture
