// Uniform row numbers that depend only on the seed and the step, so that any thread can draw any
// range of a run. The generator is SplitMix64 (Steele, Lea and Flood 2014).
#include "binding.hpp"
#include "simd.hpp"

namespace hingemix {
namespace {

std::uint64_t random_bits(std::uint64_t seed, std::uint64_t step) {
  std::uint64_t bits = seed + step * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Scaling 64 bits to the range favours no row by more than one part in 2^64 / n_rows.
void draw_rows(std::uint64_t seed, Index steps_done, Index n_rows, Vector<Index> out) {
  require(n_rows > 0, "there are no rows to draw");
  Index* rows = out.data();
  for (Index at = 0, count = out.size(); at < count; ++at)
    rows[at] = Index((__uint128_t(random_bits(seed, steps_done + at + 1)) * n_rows) >> 64);
}

const Bindings bindings([](nb::module_& module) {
  module.def("draw_rows", &draw_rows, nb::arg(), nb::arg(), nb::arg(), nb::arg().noconvert(),
             ReleaseGil());
});

}  // namespace
}  // namespace hingemix
