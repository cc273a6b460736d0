// SMO on a working set whose kernel matrix is in memory.
#include "dual/smo.hpp"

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
          Matrix<const T> gram, double tolerance, Index max_steps, Vector<double> beta,
          bool is_conjugate) {
  const DualVariables dual(table, split);
  const RowList members = checked(indices, dual.size);
  const Index size = members.size();
  require(size > 0 && size <= kMaxWorkingSet && size <= Index(gram.shape(0)) &&
              round_up(size, kLanes<T>) <= Index(gram.shape(1)) && size == Index(beta.size()),
          "the working set does not fit its arrays");
  StoredGram<T> stored{gram.data(), Index(gram.shape(1))};
  return Smo<T, StoredGram<T>>(dual, members, stored, beta.data(), is_conjugate)
      .run(tolerance, max_steps);
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  module.def("smo", &smo<float>, exact, nb::arg(), exact, exact, nb::arg(), nb::arg(), exact,
             nb::arg() = true, ReleaseGil());
  module.def("smo", &smo<double>, exact, nb::arg(), exact, exact, nb::arg(), nb::arg(), exact,
             nb::arg() = true, ReleaseGil());
});

}  // namespace
}  // namespace hingemix
