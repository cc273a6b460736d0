// Offers the vector exponential on its own, so that its error bound can be tested.
#include "exp.hpp"

#include "binding.hpp"

namespace hingemix {
namespace {

template <class T>
void exp_in_place(Vector<T> values, double factor) {
  require(values.size() % kLanes<T> == 0, "the length must be a whole number of vectors");
  exp_of_multiple(values.data(), values.size(), factor);
}

const Bindings bindings([](nb::module_& module) {
  module.def("exp_in_place", &exp_in_place<float>, nb::arg().noconvert(), nb::arg());
  module.def("exp_in_place", &exp_in_place<double>, nb::arg().noconvert(), nb::arg());
});

}  // namespace
}  // namespace hingemix
