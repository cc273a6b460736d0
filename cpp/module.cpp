// The extension module of one instruction set.
#include "binding.hpp"
#include "simd.hpp"

// The extra step expands HINGEMIX_MODULE before nanobind pastes it into names.
#define DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

DEFINE_MODULE(HINGEMIX_MODULE, module) {
  module.attr("VECTOR_BYTES") = hingemix::kVectorBytes;
  for (const auto bind : hingemix::Bindings::all()) bind(module);
}
