// The family of losses that svm/_linear/loss.py describes. With r = target - score, a row's loss
// is its cost times the largest a r - epsilon |a| - softness a^2 / 2 over its allowed multipliers
// a.
#pragma once

#include "binding.hpp"
#include "simd.hpp"

namespace hingemix::linear {

struct LossShape {
  double epsilon, softness, cap;

  // These take a double or a vector of them.
  template <class V>
  V lowest(V side) const {
    return side > 0 ? V{} : V{} - cap;
  }
  template <class V>
  V highest(V side) const {
    return side < 0 ? V{} : V{} + cap;
  }
  template <class V>
  V clip(V multiplier, V side) const {
    return lane_min(lane_max(multiplier, lowest(side)), highest(side));
  }
  // The part of a residual that lies outside the tube.
  template <class V>
  V excess(V residual) const {
    return residual - lane_min(lane_max(residual, V{} - epsilon), V{} + epsilon);
  }
  // The best multiplier for a residual.
  template <class V>
  V best_multipliers(V residual, V side) const {
    const V outside = excess(residual);
    if (softness > 0) return clip(outside * (1 / softness), side);
    return outside > 0 ? highest(side) : outside < 0 ? lowest(side) : V{};
  }
  template <class V>
  V dual_term(V multiplier, V residual) const {
    return multiplier * (residual - 0.5 * softness * multiplier) -
           epsilon * lane_max(multiplier, -multiplier);
  }
  // Whether the loss is quadratic, and not linear, where this is the best multiplier.
  template <class V>
  auto is_curved(V multiplier, V side) const {
    return (multiplier > lowest(side)) & (multiplier < highest(side)) &
           ((multiplier != 0) | (V{} + epsilon == 0));
  }
};

struct Loss : LossShape {
  Vector<const double> targets, sides, costs;

  Index size() const { return targets.size(); }
};

}  // namespace hingemix::linear
