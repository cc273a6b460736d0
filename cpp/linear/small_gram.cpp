// The weighted Gram matrix of short rows. They are centred and multiplied while in the first-level
// cache, which for such rows takes a fraction of the time that a copy for the BLAS would.
#include <algorithm>

#include "linear/selection.hpp"

namespace hingemix::linear {
namespace {

constexpr Index kStep = kLanes<double>, kTileRows = 4, kBlockRows = 64;

// sums += weighted' plain, in one tile of kTileRows by kVectors. Rows are `width` apart.
template <Index kVectors>
void multiply_tile(const double* weighted, const double* plain, Index count, Index width,
                   double* sums) {
  Vec<double> tile[kTileRows][kVectors] = {};
  for (Index at = 0; at < count * width; at += width) {
#pragma GCC unroll 4
    for (Index r = 0; r < kTileRows; ++r) {
      for (Index v = 0; v < kVectors; ++v)
        tile[r][v] += weighted[at + r] * load(plain + at + v * kStep);
    }
  }
#pragma GCC unroll 4
  for (Index r = 0; r < kTileRows; ++r) {
#pragma GCC unroll 3
    for (Index v = 0; v < kVectors; ++v) {
      double* target = sums + r * width + v * kStep;
      store(target, load(target) + tile[r][v]);
    }
  }
}

// The same for all tiles that touch the upper triangle.
void multiply(const double* weighted, const double* plain, Index count, Index size, Index width,
              double* sums) {
  for (Index top = 0; top < size; top += kTileRows) {
    for (Index left = top / kStep * kStep; left < width;) {
      // A tile of one vector has too few sums to keep the multipliers busy, so four are two and
      // two.
      const Index rest = (width - left) / kStep, vectors = rest == 4 ? 2 : std::min<Index>(rest, 3);
      const auto tile = vectors == 3   ? multiply_tile<3>
                        : vectors == 2 ? multiply_tile<2>
                                       : multiply_tile<1>;
      tile(weighted + top, plain + left, count, width, sums + top * width + left);
      left += vectors * kStep;
    }
  }
}

}  // namespace

void Design::add_small_gram(const double* factor_of, const double* origin, double* out) const {
  constexpr Index unit = std::max(kStep, kTileRows);
  const Index length = rows.n_columns(), size = length + 1, count = selection.size();
  const Index width = (size + unit - 1) / unit * unit;
  std::vector<double> memory((2 * kBlockRows + width) * width + kStep);
  double* const plain = memory.data() + -std::uintptr_t(memory.data()) % kVectorBytes / 8;
  double *const weighted = plain + kBlockRows * width, *const sums = weighted + kBlockRows * width;
  const Index* indices = selection.data();
  rows.visit([=, scale = scale, constant = constant]<class View>(const View view) {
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
    for (Index j = i; j < size; ++j) out[i * size + j] += sums[i * width + j];
  }
}

namespace {

void add_small_gram(const Rows& rows, Selection selection, Vector<const double> factors,
                    double scale, double constant, Vector<const double> centre,
                    Matrix<double> out) {
  const std::size_t size = rows.n_columns() + 1;
  require(out.shape(0) == size && out.shape(1) == size && centre.size() == size &&
              factors.size() == selection.size(),
          "shapes differ");
  checked_design(rows, selection, scale, constant)
      .add_small_gram(factors.data(), centre.data(), out.data());
}

const Bindings bindings([](nb::module_& module) {
  const auto any = nb::arg();
  const auto exact = nb::arg().noconvert();
  module.def("linear_add_small_gram", &add_small_gram, any, exact, exact, any, any, exact, exact,
             ReleaseGil());
});

}  // namespace
}  // namespace hingemix::linear
