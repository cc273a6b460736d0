// Loops over stacks of small matrices, where NumPy's cost for each call would dominate.
#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "binding.hpp"
#include "buffer.hpp"
#include "simd.hpp"

namespace hingemix::mixture {
namespace {

template <class T>
using Stack = nb::ndarray<T, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

// Handing the GIL over costs more than a few microseconds of work does.
class ReleaseGilIfLong {
 public:
  explicit ReleaseGilIfLong(Index operations) {
    if (operations > 100'000) release_.emplace();
  }

 private:
  std::optional<nb::gil_scoped_release> release_;
};

// Eliminates a vector's worth of pivots, from `first` on, in all the rows below them. Each of those
// is then read and written once, and not once for each pivot.
void eliminate_below(double* work, Index d, Index first) {
  constexpr int lanes = kLanes<double>;
  const Index stride = round_up(d, lanes);
  const double* tops = work + first * stride;
  // What the identity has become in the pivots' own rows and columns.
  double corner[lanes][lanes], inverses[lanes];
  for (int p = 0; p < lanes; ++p) {
    const double* top = tops + p * stride + first;
    for (int j = 0; j < lanes; ++j) corner[p][j] = j < p ? top[j] : j == p;
    inverses[p] = 1 / top[p];
  }
  for (Index i = first + lanes; i < d; ++i) {
    double *row = work + i * stride, factors[lanes];
    Vec<double> own{};
    HINGEMIX_UNROLL for (int p = 0; p < lanes; ++p) {
      factors[p] = tops[p * stride + i] * inverses[p];
      own -= factors[p] * load(corner[p]);
    }
    store(row + first, own);
    const auto eliminate = [&](Index j) {
      Vec<double> values = load(row + j);
      HINGEMIX_UNROLL for (int p = 0; p < lanes; ++p) {
        values -= factors[p] * load(tops + p * stride + j);
      }
      store(row + j, values);
    };
    for (Index j = 0; j < first; j += lanes) eliminate(j);
    for (Index j = i / lanes * lanes; j < stride; j += lanes) eliminate(j);
  }
}

// Gaussian elimination on [covariance | identity], with both halves kept in one matrix: the
// upper triangle holds what is left of the first, and the lower what the second has become.
// Returns the log-determinant, or NaN if the matrix is not positive definite beyond rounding.
// `work` has rows of whole vectors. Their spare lanes hold values that are never used.
double whiten(const double* covariance, Index d, double* work, double* out) {
  constexpr int lanes = kLanes<double>;
  const Index stride = round_up(d, lanes);
  for (Index i = 0; i < d; ++i) std::copy_n(covariance + i * d, d, work + i * stride);
  double log_determinant = 0;
  for (Index p = 0; p < d; ++p) {
    const double* top = work + p * stride;
    const double pivot = top[p];
    if (!(pivot > 1e-15 * covariance[p * d + p])) return std::numeric_limits<double>::quiet_NaN();
    const Index end = round_up(p + 1, lanes);
    for (Index i = p + 1; i < std::min(d, end); ++i) {
      double* row = work + i * stride;
      const double factor = top[i] / pivot;
      for (Index j = 0; j < stride; j += lanes)
        store(row + j, load(row + j) - factor * load(top + j));
      row[p] = -factor;
    }
    if (p + 1 == end && end < d) eliminate_below(work, d, end - lanes);
    const double scale = 1 / std::sqrt(pivot);
    double* result = out + p * d;
    for (Index j = 0; j < p; ++j) result[j] = top[j] * scale;
    result[p] = scale;
    std::fill(result + p + 1, result + d, 0.0);
    log_determinant += std::log(pivot);
  }
  return log_determinant;
}

// The inverse of each matrix's lower Cholesky factor, and each matrix's log-determinant.
void whiten_all(Stack<const double> covariances, Stack<double> whiteners,
                Vector<double> log_determinants) {
  const Index n = covariances.shape(0), d = covariances.shape(1);
  require(Index(covariances.shape(2)) == d && whiteners.size() == covariances.size() &&
              Index(log_determinants.size()) == n,
          "shapes differ");
  const ReleaseGilIfLong release(n * d * d * d);
  const Index size = d * round_up(d, kLanes<double>);
  const Buffer<double> work(size);
  for (Index k = 0; k < n; ++k) {
    std::fill_n(work.data(), size, 0.0);
    log_determinants.data()[k] =
        whiten(covariances.data() + k * d * d, d, work.data(), whiteners.data() + k * d * d);
  }
}

// Turns each row of `sums`, which holds a count and moments about a centre, into that count, a
// mean, and a scatter matrix about the mean. An empty component stays at its centre.
// Returns whether every mean's squared distance from its centre is within `limit` variances,
// or is at most `harmless`. In the second case, a variance that is only rounding error becomes 0.
bool centre_moments(Matrix<const double> sums, Matrix<const double> centres, double limit,
                    double harmless, Vector<double> counts, Matrix<double> means,
                    Matrix<double> scatters) {
  const Index n = centres.shape(0), d = centres.shape(1), size = scatters.shape(1);
  require(Index(sums.shape(0)) == n && Index(sums.shape(1)) == 1 + d + size &&
              Index(counts.size()) == n && means.size() == centres.size() &&
              Index(scatters.shape(0)) == n && (size == d || size == d * d),
          "shapes differ");
  bool near = true;
  for (Index k = 0; k < n; ++k) {
    const double *first = sums.data() + k * (1 + d + size) + 1, *second = first + d;
    double* scatter = scatters.data() + k * size;
    counts.data()[k] = first[-1];
    const double scale = 1 / std::max(first[-1], 1e-300);
    for (Index i = 0; i < d; ++i) {
      const double shift = first[i] * scale;
      const Index diagonal = size == d ? i : i * d + i;
      means.data()[k * d + i] = centres.data()[k * d + i] + shift;
      for (Index j = 0; size > d && j < d; ++j)
        scatter[i * d + j] = second[i * d + j] * scale - shift * (first[j] * scale);
      if (size == d) scatter[i] = second[i] * scale - shift * shift;
      const double square = shift * shift;
      near &= square <= std::max(limit * scatter[diagonal], harmless);
      if (square <= harmless && std::abs(scatter[diagonal]) < 1e-13 * square) scatter[diagonal] = 0;
    }
  }
  return near;
}

void rotate(double* a, double* b, Index count, Index stride, double cosine, double sine) {
  for (Index at = 0; at < count * stride; at += stride) {
    const double first = a[at], second = b[at];
    a[at] = cosine * first + sine * second;
    b[at] = cosine * second - sine * first;
  }
}

// Rotates axis i with each later one, for i from `start` to `stop`, by the angle that minimises
// the sum over k and j of scatters[k][j][j] / variances[k][j]. The rows of `axes` are the axes,
// and `scatters` are expressed in them; both are updated.
void rotate_axes(Stack<double> scatters, Matrix<const double> variances, Matrix<double> axes,
                 Index start, Index stop) {
  const Index n = scatters.shape(0), d = scatters.shape(1);
  require(Index(scatters.shape(2)) == d && Index(variances.shape(0)) == n &&
              Index(variances.shape(1)) == d && Index(axes.shape(0)) == d &&
              Index(axes.shape(1)) == d && 0 <= start && stop <= d,
          "shapes differ");
  const ReleaseGilIfLong release(n * d * d * (stop - start));
  for (Index i = start; i < stop; ++i) {
    for (Index j = i + 1; j < d; ++j) {
      // The sum is a constant - along * cos(2 angle) - across * sin(2 angle).
      double along = 0, across = 0;
      for (Index k = 0; k < n; ++k) {
        const double *scatter = scatters.data() + k * d * d, *variance = variances.data() + k * d;
        const double contrast = 1 / variance[j] - 1 / variance[i];
        along += contrast * (scatter[i * d + i] - scatter[j * d + j]) / 2;
        across += contrast * scatter[i * d + j];
      }
      const double angle = std::atan2(across, along) / 2;
      const double cosine = std::cos(angle), sine = std::sin(angle);
      rotate(axes.data() + i * d, axes.data() + j * d, d, 1, cosine, sine);
      for (Index k = 0; k < n; ++k) {
        double* scatter = scatters.data() + k * d * d;
        rotate(scatter + i * d, scatter + j * d, d, 1, cosine, sine);
        rotate(scatter + i, scatter + j, d, d, cosine, sine);
      }
    }
  }
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  module.def("whiten_all", &whiten_all, exact, exact, exact);
  module.def("centre_moments", &centre_moments, exact, exact, nb::arg(), nb::arg(), exact, exact,
             exact);
  module.def("rotate_axes", &rotate_axes, exact, exact, exact, nb::arg(), nb::arg());
});

}  // namespace
}  // namespace hingemix::mixture
