// Counts the values other than zero in each row, from which the intercept takes its scale.
#include "rows.hpp"

namespace hingemix {
namespace {

void count_nonzeros(const Rows& rows, Index start, Vector<double> out) {
  const Index n_rows = out.size();
  require(start >= 0 && start + n_rows <= rows.n_rows(), "the rows are out of range");
  rows.visit([&](const auto& view) {
    for (Index i = 0; i < n_rows; ++i) {
      std::uint32_t count = 0;
      view.for_each(start + i, [&](Index, auto value) { count += value != 0; });
      out.data()[i] = count;
    }
  });
}

const Bindings bindings([](nb::module_& module) {
  module.def("count_nonzeros", &count_nonzeros, nb::arg(), nb::arg(), nb::arg().noconvert(),
             ReleaseGil());
});

}  // namespace
}  // namespace hingemix
