// The loops for linear models read a selection of rows, so that leaving rows out copies nothing.
#pragma once

#include "linear/products.hpp"

namespace hingemix::linear {

using Selection = Vector<const Index>;

inline void require_selection(const Rows& rows, const Selection& selection) {
  const Index *indices = selection.data(), count = selection.size(), limit = rows.n_rows();
  // The sign bit is set by an index below zero or above the last.
  Index signs = 0;
  for (Index k = 0; k < count; ++k)
    signs |= indices[k] | Index(std::uint64_t(limit - 1) - indices[k]);
  require(signs >= 0, "a row index is out of range");
}

inline Design checked_design(const Rows& rows, const Selection& selection, double scale,
                             double constant) {
  require_selection(rows, selection);
  return {rows, {selection.data(), selection.size()}, scale, constant};
}

}  // namespace hingemix::linear
