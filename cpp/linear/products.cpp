// Products with selected rows of a matrix.
#include <algorithm>

#include "linear/selection.hpp"

namespace hingemix::linear {
namespace {

// Calls visit(view, k, row) for the k-th selected row.
template <class Visit>
void for_selected(const Rows& rows, const Selection& selection, Visit visit) {
  require_selection(rows, selection);
  const Index *indices = selection.data(), count = selection.size();
  rows.visit([&](const auto& view) {
    for (Index k = 0; k < count; ++k) {
      // The hardware follows consecutive rows by itself.
      if (k + 2 < count && indices[k + 2] != indices[k + 1] + 1) view.prefetch(indices[k + 2]);
      visit(view, k, indices[k]);
    }
  });
}

// out[k] = scale * row k . weights + offset
void dot(const Rows& rows, Selection selection, Vector<const double> weights, double scale,
         double offset, Vector<double> out) {
  require(Index(weights.size()) == rows.n_columns() && out.size() == selection.size(),
          "shapes differ");
  const double* w = weights.data();
  double* scores = out.data();
  for_selected(rows, selection, [=](const auto& view, Index k, Index i) {
    scores[k] = scale * view.dot(i, w) + offset;
  });
}

// out += scale * sum of factors[k] * row k
void add(const Rows& rows, Selection selection, Vector<const double> factors, double scale,
         Vector<double> out) {
  require(Index(out.size()) == rows.n_columns() && factors.size() == selection.size(),
          "shapes differ");
  const Index *indices = selection.data(), count = selection.size();
  const double* factor = factors.data();
  double* sums = out.data();
  require_selection(rows, selection);
  rows.visit([=](const auto& view) {
    // Most factors are zero, in no pattern: list the others without branching.
    constexpr Index length = 512;
    Index kept[length];
    for (Index start = 0; start < count; start += length) {
      Index n_kept = 0;
      for (Index k = start; k < std::min(count, start + length); ++k) {
        kept[n_kept] = k;
        n_kept += factor[k] != 0;
      }
      for (Index at = 0; at < n_kept; ++at) {
        if (at + 2 < n_kept) view.prefetch(indices[kept[at + 2]]);
        view.add_to(indices[kept[at]], scale * factor[kept[at]], sums);
      }
    }
  });
}

void squared_norms(const Rows& rows, Selection selection, Vector<double> out) {
  require(out.size() == selection.size(), "lengths differ");
  for_selected(rows, selection,
               [&](const auto& view, Index k, Index i) { out.data()[k] = view.squared_norm(i); });
}

// out += sum of factors[k] * (row k, squared value by value)
void add_squares(const Rows& rows, Selection selection, Vector<const double> factors,
                 Vector<double> out) {
  require(Index(out.size()) == rows.n_columns() && factors.size() == selection.size(),
          "shapes differ");
  double* sums = out.data();
  for_selected(rows, selection, [&](const auto& view, Index k, Index i) {
    const double factor = factors.data()[k];
    view.for_each(i, [=](Index j, double value) { sums[j] += factor * value * value; });
  });
}

// out[k] = factors[k] * (scale * row k - centre), over the columns from `first` that `centre` has.
// Further columns of `out` are left alone.
void gather(const Rows& rows, Selection selection, Index first, double scale,
            Vector<const double> centre, Vector<const double> factors, Matrix<double> out) {
  const Index width = centre.size(), stride = out.shape(1);
  require(first >= 0 && first + width <= rows.n_columns() && width <= stride &&
              out.shape(0) == selection.size() && factors.size() == selection.size(),
          "shapes differ");
  const double* __restrict origin = centre.data();
  for_selected(rows, selection, [&]<class View>(const View& view, Index k, Index i) {
    const double factor = factors.data()[k];
    double* __restrict target = out.data() + k * stride;
    if constexpr (View::kSparse) {
      for (Index j = 0; j < width; ++j) target[j] = -factor * origin[j];
      view.for_each(i, [&](Index j, double value) {
        if (j >= first && j < first + width) target[j - first] += factor * scale * value;
      });
    } else {
      const auto* x = view.row(i) + first;
      Index j = 0;
      for (; j + kLanes<double> <= width; j += kLanes<double>)
        store(target + j, factor * (scale * load_as<double>(x + j) - load(origin + j)));
      for (; j < width; ++j) target[j] = factor * (scale * x[j] - origin[j]);
    }
  });
}

// The upper triangle of out += sum of factors[k] * x x', where x is row k and then `constant`.
void add_outer_products(const Rows& rows, Selection selection, Vector<const double> factors,
                        double constant, Matrix<double> out) {
  const Index size = rows.n_columns() + 1;
  require(Index(out.shape(0)) == size && Index(out.shape(1)) == size &&
              factors.size() == selection.size(),
          "shapes differ");
  double* sums = out.data();
  for_selected(rows, selection, [&]<class View>(const View& view, Index k, Index i) {
    if constexpr (View::kSparse) {
      const double factor = factors.data()[k];
      for (Index at = view.starts[i], end = view.starts[i + 1]; at < end; ++at) {
        double* target = sums + view.columns[at] * size;
        const double weight = factor * view.values[at];
        for (Index other = at; other < end; ++other)
          target[view.columns[other]] += weight * view.values[other];
        target[size - 1] += weight * constant;
      }
      sums[size * size - 1] += factor * constant * constant;
    } else {
      require(false, "dense rows are gathered and multiplied in blocks instead");
    }
  });
}

// out[k, l] = row left[k] . row right[l]
void inner_products(const Rows& rows, Selection left, Selection right, Matrix<double> out) {
  const Index count = right.size();
  require(out.shape(0) == left.size() && out.shape(1) == right.size(), "shapes differ");
  require_selection(rows, right);
  std::vector<double> dense_row(rows.n_columns());
  for_selected(rows, left, [&](const auto& view, Index k, Index i) {
    view.add_to(i, 1, dense_row.data());
    for (Index l = 0; l < count; ++l)
      out.data()[k * count + l] = view.dot(right.data()[l], dense_row.data());
    view.add_to(i, -1, dense_row.data());
  });
}

const Bindings bindings([](nb::module_& module) {
  const auto any = nb::arg();
  const auto exact = nb::arg().noconvert();
  module.def("linear_dot", &dot, any, exact, exact, any, any, exact, ReleaseGil());
  module.def("linear_add", &add, any, exact, exact, any, exact, ReleaseGil());
  module.def("linear_squared_norms", &squared_norms, any, exact, exact, ReleaseGil());
  module.def("linear_add_squares", &add_squares, any, exact, exact, exact, ReleaseGil());
  module.def("linear_gather", &gather, any, exact, any, any, exact, exact, exact, ReleaseGil());
  module.def("linear_add_outer_products", &add_outer_products, any, exact, exact, any, exact,
             ReleaseGil());
  module.def("linear_inner_products", &inner_products, any, exact, exact, exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix::linear
