// Recovers the bytes from data that are bytes times a constant, such as pixels divided by 255.
#include <algorithm>
#include <cmath>
#include <limits>

#include "binding.hpp"
#include "simd.hpp"

namespace hingemix {
namespace {

// False as soon as a value is more than one unit in its last place from every byte * scale.
// If the scale is a power of two, nothing needs rounding, and the match must be exact.
template <class T>
bool quantise(Vector<const T> values, double scale, Vector<std::uint8_t> out) {
  require(values.size() == out.size(), "lengths differ");
  constexpr int lanes = kLanes<double>;
  constexpr double rounder = 0x1.8p52;
  int exponent;
  const bool is_exact = std::frexp(scale, &exponent) == 0.5;
  const double epsilon = is_exact ? 0 : std::numeric_limits<T>::epsilon();
  constexpr Index stretch = 4096;
  const double inverse = 1 / scale;
  Vec<std::int64_t> wrong{};
  const auto convert = [&](const T* source, std::uint8_t* target) {
    const Vec<double> x = load_as<double>(source);
    const Vec<double> shifted = lane_min(x * inverse, broadcast(255.0)) + rounder;
    const Vec<double> error = x - (shifted - rounder) * scale;
    wrong |= ~(lane_max(error, -error) <= epsilon * x) | (x < 0);
    const auto bytes =
        __builtin_convertvector((Vec<std::int64_t>)shifted, Vec<std::uint8_t, lanes>);
    std::memcpy(target, &bytes, lanes);
  };

  const T* source = values.data();
  std::uint8_t* target = out.data();
  const Index size = values.size(), whole = size / lanes * lanes;
  for (Index start = 0; start < whole; start += stretch) {
    for (Index at = start; at < std::min(whole, start + stretch); at += lanes)
      convert(source + at, target + at);
    if (sum_lanes(wrong) != 0) return false;
  }
  T last_values[lanes] = {};
  std::uint8_t last_bytes[lanes];
  std::copy_n(source + whole, size % lanes, last_values);
  convert(last_values, last_bytes);
  std::copy_n(last_bytes, size % lanes, target + whole);
  return sum_lanes(wrong) == 0;
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  module.def("quantise", &quantise<float>, exact, nb::arg(), exact, ReleaseGil());
  module.def("quantise", &quantise<double>, exact, nb::arg(), exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix
