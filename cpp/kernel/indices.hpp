// Lists of row numbers from Python, checked before any loop uses them.
#pragma once

#include "kernel/tile.hpp"

namespace hingemix {

inline RowList checked(const Vector<const Index>& indices, Index limit) {
  const RowList list(indices.data(), indices.size());
  bool in_range = true;
  for (const Index i : list) in_range &= i >= 0 && i < limit;
  require(in_range, "a row number is out of range");
  return list;
}

}  // namespace hingemix
