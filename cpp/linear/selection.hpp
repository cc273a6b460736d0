// The loops for linear models read a selection of rows, so that leaving rows out copies nothing.
#pragma once

#include "rows.hpp"

namespace hingemix::linear {

using Selection = Vector<const Index>;

inline void require_selection(const Rows& rows, const Selection& selection) {
  const Index *indices = selection.data(), count = selection.size(), limit = rows.n_rows();
  bool in_range = true;
  for (Index k = 0; k < count; ++k) in_range &= (indices[k] >= 0) & (indices[k] < limit);
  require(in_range, "a row index is out of range");
}

}  // namespace hingemix::linear
