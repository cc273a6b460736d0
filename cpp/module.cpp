// The extension module of one instruction set.
#include "binding.hpp"
#include "simd.hpp"

// The extra step expands HINGEMIX_MODULE before nanobind pastes it into names.
#define DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

DEFINE_MODULE(HINGEMIX_MODULE, module) {
  // Other libraries can hold a model until Python exits, which nanobind would report as a leak.
  nanobind::set_leak_warnings(false);
  module.attr("VECTOR_BYTES") = hingemix::kVectorBytes;
  for (const auto bind : hingemix::Bindings::all()) bind(module);
}
