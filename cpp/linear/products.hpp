// The products with selected rows that other native loops use. They do not check their arguments.
#pragma once

#include <span>

#include "rows.hpp"

namespace hingemix::linear {

// Selected rows of scale * X, each followed by `constant`, as in svm/_linear/design.py.
struct Design {
  const Rows& rows;
  std::span<const Index> selection;
  double scale, constant;

  // out[k] = scale * row k . weights + offset
  void dot(const double* weights, double offset, double* out) const;
  // sums += the rows times their factors. Rows with a factor of zero are not read.
  void add(const double* factors, double* sums) const;
  // The upper triangle of out += sum of factors[k] * x x', where x is row k - centre. The same.
  void add_small_gram(const double* factors, const double* centre, double* out) const;
};

}  // namespace hingemix::linear
