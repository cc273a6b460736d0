// The weighted Gram matrix of short rows. They are centred and multiplied while in the first-level
// cache, which for such rows takes a fraction of the time that a copy for the BLAS would.
#include <algorithm>

#include "linear/selection.hpp"

namespace hingemix::linear {
namespace {

constexpr Index kStep = kLanes<double>, kTileRows = 4, kTileVectors = 2;
constexpr Index kTileWidth = kTileVectors * kStep, kBlockRows = 64;

// sums += weighted' plain, in the tiles that touch the upper triangle. Rows are `width` apart.
void multiply(const double* weighted, const double* plain, Index count, Index size, Index width,
              double* sums) {
  for (Index top = 0; top < size; top += kTileRows) {
    for (Index left = top / kTileWidth * kTileWidth; left < size; left += kTileWidth) {
      Vec<double> tile[kTileRows][kTileVectors] = {};
      for (Index at = 0; at < count * width; at += width) {
#pragma GCC unroll 4
        for (Index r = 0; r < kTileRows; ++r) {
          for (Index v = 0; v < kTileVectors; ++v)
            tile[r][v] += weighted[at + top + r] * load(plain + at + left + v * kStep);
        }
      }
#pragma GCC unroll 4
      for (Index r = 0; r < kTileRows; ++r) {
        for (Index v = 0; v < kTileVectors; ++v) {
          double* target = sums + (top + r) * width + left + v * kStep;
          store(target, load(target) + tile[r][v]);
        }
      }
    }
  }
}

// The upper triangle of out += sum of factors[k] * x x', where x is scale * row k - centre and then
// `constant`. Rows with a factor of zero are not read.
void add_small_gram(const Rows& rows, Selection selection, Vector<const double> factors,
                    double scale, double constant, Vector<const double> centre,
                    Matrix<double> out) {
  const Index length = rows.n_columns(), size = length + 1, count = selection.size();
  require(Index(out.shape(0)) == size && Index(out.shape(1)) == size &&
              Index(centre.size()) == size && Index(factors.size()) == count,
          "shapes differ");
  require_selection(rows, selection);
  const Index width = (size + kTileWidth - 1) / kTileWidth * kTileWidth;
  std::vector<double> memory((2 * kBlockRows + width) * width + kStep);
  double* const plain = memory.data() + -std::uintptr_t(memory.data()) % kVectorBytes / 8;
  double *const weighted = plain + kBlockRows * width, *const sums = weighted + kBlockRows * width;
  const double *origin = centre.data(), *factor_of = factors.data();
  const Index* indices = selection.data();
  rows.visit([=]<class View>(const View view) {
    for (Index next = 0; next < count;) {
      Index kept[kBlockRows], n_kept = 0;
      for (; next < count && n_kept < kBlockRows; ++next) {
        kept[n_kept] = next;
        n_kept += factor_of[next] != 0;
      }
      for (Index at = 0; at < n_kept; ++at) {
        const Index i = indices[kept[at]];
        const double factor = factor_of[kept[at]];
        double *x = plain + at * width, *fx = weighted + at * width;
        const auto set = [=](Index j, double value) { x[j] = value, fx[j] = factor * value; };
        if constexpr (View::kSparse) {
          for (Index j = 0; j < length; ++j) set(j, -origin[j]);
          view.for_each(i, [=](Index j, double value) { set(j, scale * value - origin[j]); });
        } else if (length < kStep) {
          view.for_each(i, [=](Index j, double value) { set(j, scale * value - origin[j]); });
        } else {
          // The last vector may overlap the one before it.
          for (Index first = 0; first < length; first += kStep) {
            const Index j = std::min(first, length - kStep);
            const Vec<double> part = scale * load_as<double>(view.row(i) + j) - load(origin + j);
            store(x + j, part);
            store(fx + j, factor * part);
          }
        }
        set(length, constant);
      }
      multiply(weighted, plain, n_kept, size, width, sums);
    }
  });
  for (Index i = 0; i < size; ++i) {
    for (Index j = i; j < size; ++j) out.data()[i * size + j] += sums[i * width + j];
  }
}

const Bindings bindings([](nb::module_& module) {
  const auto any = nb::arg();
  const auto exact = nb::arg().noconvert();
  module.def("linear_add_small_gram", &add_small_gram, any, exact, exact, any, any, exact, exact,
             ReleaseGil());
});

}  // namespace
}  // namespace hingemix::linear
