// Builds views of rows from NumPy arrays, and offers the products that every solver needs.
#include "rows.hpp"

#include <algorithm>
#include <span>

namespace hingemix {
namespace {

using Kept = nb::ndarray<nb::ro>;

template <class T>
Rows dense_rows(Matrix<const T> values) {
  return {DenseRows<T>{values.data(), Index(values.shape(0)), Index(values.shape(1))},
          {Kept(values)}};
}

template <class T>
Rows sparse_rows(Vector<const T> values, Vector<const std::int32_t> columns,
                 Vector<const Index> starts, Index n_columns) {
  const Index *first = starts.data(), *last = first + starts.size();
  require(first < last && *first == 0 && std::is_sorted(first, last) &&
              last[-1] <= Index(std::min(values.size(), columns.size())),
          "the sparse matrix is damaged: its row pointers are out of order or out of range");
  std::int32_t lowest = 0, highest = -1;
  for (const std::int32_t column : std::span(columns.data(), last[-1])) {
    lowest = std::min(lowest, column);
    highest = std::max(highest, column);
  }
  require(lowest == 0 && highest < n_columns,
          "the sparse matrix is damaged: a column index is out of range");
  return {SparseRows<T>{values.data(), columns.data(), first, Index(starts.size()) - 1, n_columns},
          {Kept(values), Kept(columns), Kept(starts)}};
}

void require_range(const Rows& rows, Index start, Index count) {
  require(start >= 0 && start + count <= rows.n_rows(), "the rows are out of range");
}

// out[i, k] = row (start + i) . weights[k]
void dot(const Rows& rows, Matrix<const double> weights, Index start, Matrix<double> out) {
  const Index count = out.shape(0), n_vectors = weights.shape(0), width = rows.n_columns();
  require_range(rows, start, count);
  require(Index(weights.shape(1)) == width && Index(out.shape(1)) == n_vectors, "shapes differ");
  rows.visit([&](const auto& view) {
    for (Index i = 0; i < count; ++i) {
      for (Index k = 0; k < n_vectors; ++k)
        out.data()[i * n_vectors + k] = view.dot(start + i, weights.data() + k * width);
    }
  });
}

void squared_norms(const Rows& rows, Index start, Vector<double> out) {
  require_range(rows, start, out.size());
  rows.visit([&](const auto& view) {
    for (Index i = 0; i < Index(out.size()); ++i) out.data()[i] = view.squared_norm(start + i);
  });
}

template <class T>
void bind_storage(nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  module.def("dense_rows", &dense_rows<T>, exact);
  module.def("sparse_rows", &sparse_rows<T>, exact, exact, exact, nb::arg());
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  nb::class_<Rows>(module, "Rows")
      .def_prop_ro("n_rows", &Rows::n_rows)
      .def_prop_ro("n_columns", &Rows::n_columns)
      .def("dot", &dot, exact, nb::arg(), exact, ReleaseGil())
      .def("squared_norms", &squared_norms, nb::arg(), exact, ReleaseGil());
  bind_storage<std::uint8_t>(module);
  bind_storage<float>(module);
  bind_storage<double>(module);
});

}  // namespace
}  // namespace hingemix
