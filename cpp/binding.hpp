// What every source file needs in order to offer its loops to Python.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <stdexcept>
#include <vector>

namespace hingemix {

namespace nb = nanobind;

// Bind these with nb::arg().noconvert(): a silent conversion would write into a copy.
template <class T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <class T>
using Matrix = nb::ndarray<T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

// Raises ValueError.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// A source file defines one of these, and module.cpp runs them all.
struct Bindings {
  using Function = void (*)(nb::module_&);
  explicit Bindings(Function function) { all().push_back(function); }
  static std::vector<Function>& all() {
    static std::vector<Function> functions;
    return functions;
  }
};

}  // namespace hingemix
