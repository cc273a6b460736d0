// Products with selected rows of a matrix.
#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "linear/selection.hpp"

namespace hingemix::linear {
namespace {

constexpr Index kStep = kLanes<double>;

// Calls visit(view, k, row) for the k-th selected row.
template <class Visit>
void for_selected(const Rows& rows, const Selection& selection, Visit visit) {
  require_selection(rows, selection);
  const Index *indices = selection.data(), count = selection.size();
  rows.visit([&](const auto& view) {
    for (Index k = 0; k < count; ++k) {
      // The hardware follows consecutive rows by itself.
      if (k + 2 < count && indices[k + 2] != indices[k + 1] + 1) view.prefetch(indices[k + 2]);
      visit(view, k, indices[k]);
    }
  });
}

// A row of a few vectors would spend most of its time on the values after its last whole vector.
// So its last vector overlaps the one before it instead.
template <class T>
bool is_short(const DenseRows<T>& view) {
  return view.n_columns >= kStep && view.n_columns <= 64;
}

// Scores short rows four at a time, and returns how many it scored.
template <class T>
Index dot_short(const DenseRows<T> view, std::span<const Index> selection, const double* weights,
                double scale, double offset, double* out) {
  const Index last = view.n_columns - kStep, count = selection.size() / 4 * 4;
  Vec<double> ending = load(weights + last);
  for (Index lane = 0; (last + lane) % kStep; ++lane) ending[lane] = 0;
  for (Index k = 0; k < count; k += 4) {
    const T* x[4];
    Vec<double> sums[4];
    for (int r = 0; r < 4; ++r) {
      x[r] = view.row(selection[k + r]);
      sums[r] = ending * load_as<double>(x[r] + last);
    }
    for (Index j = 0; j < last; j += kStep) {
      for (int r = 0; r < 4; ++r) sums[r] += load(weights + j) * load_as<double>(x[r] + j);
    }
    for (int r = 0; r < 4; ++r) out[k + r] = scale * sum_lanes(sums[r]) + offset;
  }
  return count;
}

// Adds kCount vectors of columns, from `first` on, of the kept rows. Returns the factors' sum.
template <int kCount, class T>
double add_columns(const DenseRows<T> view, const Index* indices, const double* factors,
                   std::span<const Index> kept, Index first, double scale, double* sums) {
  const Index last = std::min(first + (kCount - 1) * kStep, view.n_columns - kStep);
  Vec<double> parts[kCount] = {};
  double total = 0;
  for (const Index k : kept) {
    const T* x = view.row(indices[k]);
    for (int v = 0; v < kCount; ++v)
      parts[v] += factors[k] * load_as<double>(x + (v < kCount - 1 ? first + v * kStep : last));
    total += factors[k];
  }
  double found[kCount * kStep];
  std::memcpy(found, parts, sizeof found);
  for (Index j = first, whole = first + (kCount - 1) * kStep; j < last + kStep; ++j)
    sums[j] += scale * found[j < whole ? j - first : whole - first + j - last];
  return total;
}

template <class T>
double add_short(const DenseRows<T> view, const Index* indices, const double* factors,
                 std::span<const Index> kept, double scale, double* sums) {
  constexpr std::array versions = {add_columns<1, T>, add_columns<2, T>, add_columns<3, T>,
                                   add_columns<4, T>, add_columns<5, T>, add_columns<6, T>,
                                   add_columns<7, T>, add_columns<8, T>};
  double total = 0;
  for (Index first = 0; first < view.n_columns; first += versions.size() * kStep) {
    const std::size_t more = (view.n_columns - first - 1) / kStep;
    total = versions[std::min(more, versions.size() - 1)](view, indices, factors, kept, first,
                                                          scale, sums);
  }
  return total;
}

// sums += the rows times their factors. Four rows share each load and store of the sums.
template <class T>
void add_four(const T* const (&x)[4], const double (&factor)[4], Index length, double* sums) {
  Index j = 0;
  for (; j + kLanes<double> <= length; j += kLanes<double>) {
    const auto term = [&](int r) { return factor[r] * load_as<double>(x[r] + j); };
    store(sums + j, load(sums + j) + (term(0) + term(1) + term(2) + term(3)));
  }
  for (; j < length; ++j)
    sums[j] +=
        factor[0] * x[0][j] + factor[1] * x[1][j] + factor[2] * x[2][j] + factor[3] * x[3][j];
}

}  // namespace

void Design::dot(const double* weights, double offset, double* out) const {
  const Index *indices = selection.data(), count = selection.size();
  rows.visit([&, scale = scale]<class View>(const View view) {
    Index k = 0;
    if constexpr (!View::kSparse) {
      if (is_short(view)) k = dot_short(view, selection, weights, scale, offset, out);
    }
    for (; k < count; ++k) {
      if (k + 2 < count && indices[k + 2] != indices[k + 1] + 1) view.prefetch(indices[k + 2]);
      out[k] = scale * view.dot(indices[k], weights) + offset;
    }
  });
}

void Design::add(const double* factor, double* sums) const {
  const Index *indices = selection.data(), count = selection.size();
  rows.visit([=, scale = scale, constant = constant]<class View>(const View view) {
    // Most factors are zero, in no pattern: list the others without branching.
    constexpr Index length = 256;
    Index kept[length];
    for (Index start = 0; start < count; start += length) {
      Index n_kept = 0, at = 0;
      for (Index k = start; k < std::min(count, start + length); ++k) {
        kept[n_kept] = k;
        n_kept += factor[k] != 0;
      }
      double total = 0;
      if constexpr (!View::kSparse) {
        if (is_short(view)) {
          total = add_short(view, indices, factor, {kept, std::size_t(n_kept)}, scale, sums);
          at = n_kept;
        }
        for (; at + 4 <= n_kept; at += 4) {
          const typename View::Value* x[4];
          double scaled[4];
          for (int r = 0; r < 4; ++r) {
            if (view.n_columns > 32 && at + 4 + r < n_kept)
              view.prefetch(indices[kept[at + 4 + r]]);
            x[r] = view.row(indices[kept[at + r]]);
            scaled[r] = scale * factor[kept[at + r]];
          }
          total += (factor[kept[at]] + factor[kept[at + 1]]) +
                   (factor[kept[at + 2]] + factor[kept[at + 3]]);
          add_four(x, scaled, view.n_columns, sums);
        }
      }
      for (; at < n_kept; ++at) {
        if (at + 2 < n_kept) view.prefetch(indices[kept[at + 2]]);
        view.add_to(indices[kept[at]], scale * factor[kept[at]], sums);
        total += factor[kept[at]];
      }
      sums[view.n_columns] += constant * total;
    }
  });
}

namespace {

void dot(const Rows& rows, Selection selection, Vector<const double> weights, double scale,
         double offset, Vector<double> out) {
  require(Index(weights.size()) == rows.n_columns() && out.size() == selection.size(),
          "shapes differ");
  checked_design(rows, selection, scale, 0).dot(weights.data(), offset, out.data());
}

void add(const Rows& rows, Selection selection, Vector<const double> factors, double scale,
         double constant, Vector<double> out) {
  require(Index(out.size()) == rows.n_columns() + 1 && factors.size() == selection.size(),
          "shapes differ");
  checked_design(rows, selection, scale, constant).add(factors.data(), out.data());
}

void squared_norms(const Rows& rows, Selection selection, Vector<double> out) {
  require(out.size() == selection.size(), "lengths differ");
  for_selected(rows, selection,
               [&](const auto& view, Index k, Index i) { out.data()[k] = view.squared_norm(i); });
}

// out += sum of factors[k] * (row k, squared value by value)
void add_squares(const Rows& rows, Selection selection, Vector<const double> factors,
                 Vector<double> out) {
  require(Index(out.size()) == rows.n_columns() && factors.size() == selection.size(),
          "shapes differ");
  double* sums = out.data();
  for_selected(rows, selection, [&](const auto& view, Index k, Index i) {
    const double factor = factors.data()[k];
    view.for_each(i, [=](Index j, double value) { sums[j] += factor * value * value; });
  });
}

// out[k] = factors[k] * (scale * row k - centre), over the columns from `first` that `centre` has.
// Further columns of `out` are left alone.
void gather(const Rows& rows, Selection selection, Index first, double scale,
            Vector<const double> centre, Vector<const double> factors, Matrix<double> out) {
  const Index width = centre.size(), stride = out.shape(1);
  require(first >= 0 && first + width <= rows.n_columns() && width <= stride &&
              out.shape(0) == selection.size() && factors.size() == selection.size(),
          "shapes differ");
  const double* __restrict origin = centre.data();
  for_selected(rows, selection, [&]<class View>(const View& view, Index k, Index i) {
    const double factor = factors.data()[k];
    double* __restrict target = out.data() + k * stride;
    if constexpr (View::kSparse) {
      for (Index j = 0; j < width; ++j) target[j] = -factor * origin[j];
      view.for_each(i, [&](Index j, double value) {
        if (j >= first && j < first + width) target[j - first] += factor * scale * value;
      });
    } else {
      const auto* x = view.row(i) + first;
      Index j = 0;
      for (; j + kLanes<double> <= width; j += kLanes<double>)
        store(target + j, factor * (scale * load_as<double>(x + j) - load(origin + j)));
      for (; j < width; ++j) target[j] = factor * (scale * x[j] - origin[j]);
    }
  });
}

// The upper triangle of out += sum of factors[k] * x x', where x is row k and then `constant`.
void add_outer_products(const Rows& rows, Selection selection, Vector<const double> factors,
                        double constant, Matrix<double> out) {
  const Index size = rows.n_columns() + 1;
  require(Index(out.shape(0)) == size && Index(out.shape(1)) == size &&
              factors.size() == selection.size(),
          "shapes differ");
  double* sums = out.data();
  for_selected(rows, selection, [&]<class View>(const View& view, Index k, Index i) {
    if constexpr (View::kSparse) {
      const double factor = factors.data()[k];
      for (Index at = view.starts[i], end = view.starts[i + 1]; at < end; ++at) {
        double* target = sums + view.columns[at] * size;
        const double weight = factor * view.values[at];
        for (Index other = at; other < end; ++other)
          target[view.columns[other]] += weight * view.values[other];
        target[size - 1] += weight * constant;
      }
      sums[size * size - 1] += factor * constant * constant;
    } else {
      require(false, "dense rows are gathered and multiplied in blocks instead");
    }
  });
}

// out[k, l] = row left[k] . row right[l]
void inner_products(const Rows& rows, Selection left, Selection right, Matrix<double> out) {
  const Index count = right.size();
  require(out.shape(0) == left.size() && out.shape(1) == right.size(), "shapes differ");
  require_selection(rows, right);
  std::vector<double> dense_row(rows.n_columns());
  for_selected(rows, left, [&](const auto& view, Index k, Index i) {
    view.add_to(i, 1, dense_row.data());
    for (Index l = 0; l < count; ++l)
      out.data()[k * count + l] = view.dot(right.data()[l], dense_row.data());
    view.add_to(i, -1, dense_row.data());
  });
}

// Replaces each index by its rank among the columns that occur, and lists those in `used`.
// Returns their number. A bit for each column keeps the tables in the cache.
Index renumber_columns(Index n_columns, Vector<std::int32_t> indices, Vector<Index> used) {
  const std::span all(indices.data(), indices.size());
  require(n_columns >= 0 && Index(used.size()) >= std::min<Index>(n_columns, all.size()),
          "shapes differ");
  std::vector<std::uint64_t> bits(n_columns / 64 + 1);
  for (const std::int32_t j : all) {
    require(j >= 0 && j < n_columns, "a column index is out of range");
    bits[j >> 6] |= std::uint64_t{1} << (j & 63);
  }
  std::vector<std::int32_t> before(bits.size());
  Index count = 0;
  for (std::size_t word = 0; word < bits.size(); ++word) {
    before[word] = count;
    for (std::uint64_t left = bits[word]; left; left &= left - 1)
      used.data()[count++] = 64 * word + std::countr_zero(left);
  }
  for (std::int32_t& j : all)
    j = before[j >> 6] + std::popcount(bits[j >> 6] & ((std::uint64_t{1} << (j & 63)) - 1));
  return count;
}

// Writes the values other than zero of each row from `first` on, where `starts` says, as in CSR.
void compress(const Rows& rows, Index first, Vector<const Index> starts, Vector<double> values,
              Vector<std::int32_t> columns) {
  const Index count = Index(starts.size()) - 1, *start = starts.data();
  require(first >= 0 && count >= 0 && first + count <= rows.n_rows() && start[0] >= 0 &&
              std::is_sorted(start, start + count + 1) && start[count] <= Index(values.size()) &&
              columns.size() == values.size(),
          "shapes differ");
  double* value = values.data();
  std::int32_t* column = columns.data();
  rows.visit([=]<class View>(const View view) {
    if constexpr (View::kSparse) {
      require(false, "the rows are sparse already");
    } else {
      for (Index k = 0; k < count; ++k) {
        const auto* x = view.row(first + k);
        // A zero is written too, and then overwritten, because a branch would be mispredicted.
        for (Index j = 0, at = start[k], end = start[k + 1]; j < view.n_columns && at < end; ++j) {
          value[at] = x[j], column[at] = j;
          at += x[j] != 0;
        }
      }
    }
  });
}

const Bindings bindings([](nb::module_& module) {
  const auto any = nb::arg();
  const auto exact = nb::arg().noconvert();
  module.def("linear_dot", &dot, any, exact, exact, any, any, exact, ReleaseGil());
  module.def("linear_add", &add, any, exact, exact, any, any, exact, ReleaseGil());
  module.def("linear_compress", &compress, any, any, exact, exact, exact, ReleaseGil());
  module.def("linear_renumber_columns", &renumber_columns, any, exact, exact, ReleaseGil());
  module.def("linear_squared_norms", &squared_norms, any, exact, exact, ReleaseGil());
  module.def("linear_add_squares", &add_squares, any, exact, exact, exact, ReleaseGil());
  module.def("linear_gather", &gather, any, exact, any, any, exact, exact, exact, ReleaseGil());
  module.def("linear_add_outer_products", &add_outer_products, any, exact, exact, any, exact,
             ReleaseGil());
  module.def("linear_inner_products", &inner_products, any, exact, exact, exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix::linear
