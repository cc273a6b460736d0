// SMO on a working set, whose kernel matrix is in memory or is computed a row at a time.
#include "dual/smo.hpp"

#include "dual/lazy_gram.hpp"

namespace hingemix {
namespace {

template <class T>
struct StoredGram {
  const T* values;
  Index stride;

  const T* row(Index k) const { return values + k * stride; }
  T diagonal(Index k) const { return row(k)[k]; }
};

// Writes the members' new values to `beta`, and returns the number of steps.
template <class T>
Index smo(Matrix<const double> table, Index split, Vector<const Index> indices,
          Matrix<const T> gram, double tolerance, Index max_steps, Vector<double> beta) {
  const DualVariables dual(table, split);
  const RowList members = checked(indices, dual.size);
  const Index size = members.size();
  require(size > 0 && size <= kMaxWorkingSet && size <= Index(gram.shape(0)) &&
              round_up(size, kLanes<T>) <= Index(gram.shape(1)) && size == Index(beta.size()),
          "the working set does not fit its arrays");
  StoredGram<T> stored{gram.data(), Index(gram.shape(1))};
  return Smo<T, StoredGram<T>>(dual, members, stored, beta.data()).run(tolerance, max_steps);
}

// The same, where member k is row `row_indices[k]` of the features. It overwrites `memory`.
template <class T>
Index smo_from_features(Matrix<const double> table, Index split, Vector<const Index> indices,
                        Vector<const Index> row_indices, const Rows& features,
                        Vector<const double> centre, const KernelFunction& function,
                        Matrix<T> memory, double tolerance, Index max_steps, Vector<double> beta) {
  const DualVariables dual(table, split);
  const RowList members = checked(indices, dual.size);
  const RowList rows = checked(row_indices, features.n_rows());
  const Index size = members.size();
  require(size > 0 && size <= kMaxWorkingSet && size == std::ssize(rows) &&
              size == Index(beta.size()) && Index(centre.size()) == features.n_columns(),
          "the working set does not fit its arrays");
  LazyGram<T> gram(size, 1, {memory.data(), memory.size()});
  gram.open(features, rows, centre.data(), function);
  return Smo<T, LazyGram<T>>(dual, members, gram, beta.data()).run(tolerance, max_steps);
}

template <class T>
void bind_precision(nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  const auto any = nb::arg();
  module.def("smo", &smo<T>, exact, any, exact, exact, any, any, exact, ReleaseGil());
  module.def("smo_from_features", &smo_from_features<T>, exact, any, exact, exact, any, exact, any,
             exact, any, any, exact, ReleaseGil());
}

const Bindings bindings([](nb::module_& module) {
  bind_precision<float>(module);
  bind_precision<double>(module);
});

}  // namespace
}  // namespace hingemix
