// Kernel values from their definition, one sample at a time, with distances from direct
// differences. Nothing is packed, so this suits a few samples. It also gives sums in extended
// precision.
#include "kernel/indices.hpp"

namespace hingemix {
namespace {

// A sparse sample is spread out densely, unless clearing that memory would take longer than it
// saves, or its squared length is so large that rounding it would show in an RBF value.
constexpr Index kMostFeaturesPerVector = 256;
constexpr double kMostExponentToSubtract = 100;

// One row, stored as the rows that it will meet are: densely, or as its non-zeros.
struct Sample {
  std::vector<double> values;
  std::vector<std::int32_t> columns;

  void read(const Rows& source, Index row, bool as_sparse) {
    columns.clear();
    values.assign(as_sparse ? 0 : source.n_columns(), 0.0);
    source.visit([&](const auto& view) {
      view.for_each(row, [&](Index k, double x) {
        if (!as_sparse) {
          values[k] = x;
        } else if (x != 0) {
          columns.push_back(std::int32_t(k)), values.push_back(x);
        }
      });
    });
  }
};

template <bool kDistance, class V>
HINGEMIX_INLINE V term(V x, V z) {
  return kDistance ? (x - z) * (x - z) : x * z;
}

// The squared distance or the dot product of row i and the sample.
template <class Real, bool kDistance, class T>
HINGEMIX_INLINE Real measure(const DenseRows<T>& rows, Index i, const Sample& sample) {
  const T* z = rows.row(i);
  const double* x = sample.values.data();
  const Index size = rows.n_columns;
  Real sum = 0;
  Index k = 0;
  if constexpr (std::is_same_v<Real, double>) {
    constexpr int lanes = kLanes<double>;
    const auto at = [=](Index k) { return term<kDistance>(load(x + k), load_as<double>(z + k)); };
    Vec<double> even{}, odd{};
    for (; k + 2 * lanes <= size; k += 2 * lanes) even += at(k), odd += at(k + lanes);
    if (k + lanes <= size) even += at(k), k += lanes;
    sum = sum_lanes(even + odd);
  }
  for (; k < size; ++k) sum += term<kDistance, Real>(x[k], z[k]);
  return sum;
}

template <class Real, bool kDistance, class T>
Real measure(const SparseRows<T>& rows, Index i, const Sample& sample) {
  const Index count = sample.columns.size();
  Real sum = 0;
  Index at = 0;
  rows.for_each(i, [&](Index k, double z) {
    for (; at < count && sample.columns[at] < k; ++at)
      sum += term<kDistance, Real>(sample.values[at], 0);
    const bool is_shared = at < count && sample.columns[at] == k;
    sum += term<kDistance, Real>(is_shared ? sample.values[at++] : 0, z);
  });
  for (; at < count; ++at) sum += term<kDistance, Real>(sample.values[at], 0);
  return sum;
}

// The same for a sample that is stored densely, and has this squared length. No lists are merged,
// so no branch is mispredicted. But the sample's own features come from a difference of two sums.
template <bool kDistance, class T>
double measure(const SparseRows<T>& rows, Index i, const Sample& sample, double squared_length) {
  double sum = 0, shared = 0;
  rows.for_each(i, [&](Index k, double z) {
    const double x = sample.values[k];
    sum += term<kDistance>(x, z), shared += x * x;
  });
  return kDistance ? sum + std::max(squared_length - shared, 0.0) : sum;
}

// Calls use(j, measure of row j of the list and the sample) for each j.
template <class Real, class Use>
void measure_all(const Rows& vectors, RowList list, const Rows& samples, Index row,
                 const KernelFunction& function, Sample& sample, Use use) {
  const bool distances = function.measure != Measure::kProduct;
  vectors.visit([&]<class View>(const View& view) {
    sample.read(samples, row, view.kSparse);
    if constexpr (View::kSparse && std::is_same_v<Real, double>) {
      double length = 0;
      for (const double x : sample.values) length += x * x;
      const bool cancels = distances && !(function.gain * length <= kMostExponentToSubtract);
      if (!cancels && view.n_columns <= kMostFeaturesPerVector * std::ssize(list)) {
        sample.read(samples, row, false);
        for (Index j = 0; j < std::ssize(list); ++j) {
          use(j, distances ? measure<true>(view, list[j], sample, length)
                           : measure<false>(view, list[j], sample, length));
        }
        return;
      }
    }
    for (Index j = 0; j < std::ssize(list); ++j) {
      use(j, distances ? measure<Real, true>(view, list[j], sample)
                       : measure<Real, false>(view, list[j], sample));
    }
  });
}

// out[i] = sum over j of weights[j] * K(rows[i], support[j]), with every step in long double
void extended_sums(const Rows& features, Vector<const Index> row_indices,
                   Vector<const Index> support_indices, Vector<const double> weights,
                   const KernelFunction& function, Vector<double> out) {
  const RowList rows = checked(row_indices, features.n_rows());
  const RowList support = checked(support_indices, features.n_rows());
  require(weights.size() == support.size() && out.size() == rows.size(), "lengths differ");
  Sample sample;
  for (Index i = 0; i < std::ssize(rows); ++i) {
    long double sum = 0;
    measure_all<long double>(
        features, support, features, rows[i], function, sample,
        [&](Index j, long double value) { sum += weights(j) * function(value); });
    out(i) = double(sum);
  }
}

// The decisions of the model that svm/_kernel/model.py describes, a row of `out` for each sample
// from `first` on. `counts` has the number of support vectors of each class; with one count, each
// row of coefficients is an output. Returns the largest size of a decision, or NaN.
double decide_directly(const Rows& vectors, Vector<const Index> indices,
                       Vector<const std::int32_t> counts, Matrix<const double> coefficients,
                       Vector<const double> intercepts, const KernelFunction& function,
                       const Rows& samples, Index first, Matrix<double> out) {
  const RowList support = checked(indices, vectors.n_rows());
  const Index size = support.size(), n_classes = counts.size(), n_lines = coefficients.shape(0);
  const Index n_outputs = n_classes == 1 ? n_lines : n_classes * n_lines / 2;
  Index total = 0;
  for (Index c = 0; c < n_classes; ++c) total += counts(c) < 0 ? size + 1 : counts(c);
  require(total == size && Index(coefficients.shape(1)) == size &&
              (n_classes == 1 || n_lines == n_classes - 1) &&
              Index(intercepts.size()) == n_outputs && Index(out.shape(1)) == n_outputs &&
              vectors.n_columns() == samples.n_columns() && first >= 0 &&
              first + Index(out.shape(0)) <= samples.n_rows(),
          "the model's shapes differ");
  const auto pair_of = [=](Index c, Index line) {
    const Index low = std::min(c, line), high = line < c ? c : line + 1;
    return n_classes == 1 ? line : low * (2 * n_classes - low - 3) / 2 + high - 1;
  };
  Sample sample;
  std::vector<double> values(round_up(size, kLanes<double>));
  double largest = 0;
  for (Index i = 0; i < Index(out.shape(0)); ++i) {
    measure_all<double>(vectors, support, samples, first + i, function, sample,
                        [out = values.data()](Index j, double value) { out[j] = value; });
    function.apply(values.data(), values.size());
    double* decisions = out.data() + i * n_outputs;
    std::copy_n(intercepts.data(), n_outputs, decisions);
    for (Index line = 0; line < n_lines; ++line) {
      for (Index c = 0, start = 0; c < n_classes; start += counts(c++)) {
        const DenseRows<double> own{coefficients.data() + line * size + start, 1, counts(c)};
        decisions[pair_of(c, line)] += own.dot(0, values.data() + start);
      }
    }
    for (Index m = 0; m < n_outputs; ++m) {
      if (!(std::abs(decisions[m]) <= largest) && largest == largest)
        largest = std::abs(decisions[m]);
    }
  }
  return largest;
}

// out[i] = |row (first + i) - centre|^2
void squared_distances(const Rows& rows, Vector<const double> centre, Index first,
                       Vector<double> out) {
  require(Index(centre.size()) == rows.n_columns() && first >= 0 &&
              first + Index(out.size()) <= rows.n_rows(),
          "lengths differ");
  const Rows origin{DenseRows<double>{centre.data(), 1, rows.n_columns()}, {}};
  Sample sample;
  rows.visit([&](const auto& view) {
    sample.read(origin, 0, view.kSparse);
    for (Index i = 0; i < Index(out.size()); ++i)
      out(i) = measure<double, true>(view, first + i, sample);
  });
}

// out[i] = the number of features in which row `first + i` differs from the centre
void count_differences(const Rows& rows, Vector<const double> centre, Index first,
                       Vector<double> out) {
  require(Index(centre.size()) == rows.n_columns() && first >= 0 &&
              first + Index(out.size()) <= rows.n_rows(),
          "lengths differ");
  const double* values = centre.data();
  rows.visit([&](const auto& view) {
    for (Index i = 0; i < Index(out.size()); ++i) {
      Index count = 0;
      view.for_each(first + i, [&count, values](Index k, double x) { count += x != values[k]; });
      out(i) = count;
    }
  });
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  const auto any = nb::arg();
  module.attr("EXTENDED_EPSILON") = double(std::numeric_limits<long double>::epsilon());
  module.def("extended_sums", &extended_sums, any, exact, exact, exact, any, exact, ReleaseGil());
  module.def("decide_directly", &decide_directly, any, any, any, any, any, any, any, any, exact,
             ReleaseGil());
  module.def("count_differences", &count_differences, any, exact, any, exact, ReleaseGil());
  module.def("squared_distances", &squared_distances, any, exact, any, exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix
