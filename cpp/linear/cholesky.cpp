// Offers the Cholesky factorisation to Python.
#include "linear/cholesky.hpp"

namespace hingemix::linear {
namespace {

void factorise(Cholesky& factor, Matrix<const double> matrix, Vector<const double> shift,
               Index columns) {
  const std::size_t order = factor.order();
  require(matrix.shape(0) == order && matrix.shape(1) == order && shift.size() == order,
          "shapes differ");
  factor.factorise(matrix.data(), shift.data(), columns);
}

void solve(const Cholesky& factor, Vector<double> right) {
  require(Index(right.size()) == factor.order() && factor.is_done(), "the factor does not fit");
  factor.solve(right.data());
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  nb::class_<Cholesky>(module, "LinearCholesky")
      .def(nb::init<Index>())
      .def("factorise", &factorise, exact, exact, nb::arg(), ReleaseGil())
      .def("solve", &solve, exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix::linear
