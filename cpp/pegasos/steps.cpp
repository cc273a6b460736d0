// Checks a range of steps, and picks the quickest way to keep its sums. All give the same result.
#include <nanobind/stl/optional.h>

#include "byte_sums.hpp"
#include "dense_sums.hpp"
#include "sparse_sums.hpp"

namespace hingemix::pegasos {
namespace {

// On shorter rows, keeping track of a block's bounds costs more than integer products save.
constexpr Index kNarrowestBlockRow = 16 * kLanes<double>;

template <class T>
void run(DenseRows<T> rows, const StepRange& range, [[maybe_unused]] const double* norms) {
  if constexpr (std::is_same_v<T, Byte>) {
    if (norms && rows.n_columns >= kNarrowestBlockRow && ByteSums::can_take(range))
      return take_block_steps(rows, range, ByteSums(rows, range.sums, norms));
  }
  take_single_steps(rows, range, DenseSums<T>(rows, range.sums));
}

template <class T>
void run(SparseRows<T> rows, const StepRange& range, const double*) {
  if (InterleavedSums<T>::pays(rows, range))
    return take_single_steps(rows, range, InterleavedSums<T>(rows, range.sums));
  take_single_steps(rows, range, SparseSums<T>(rows, range.sums));
}

bool has_shape(const Matrix<double>& array, Index n_rows, Index n_columns) {
  return Index(array.shape(0)) == n_rows && Index(array.shape(1)) == n_columns;
}

// `norms` holds the length of each row, and allows integer arithmetic for rows of bytes.
void pegasos_steps(const Rows& rows, Vector<const std::int32_t> codes,
                   const std::optional<Vector<const double>>& weights, Vector<const Index> visits,
                   Index steps_done, double lamda, double bias_square, Index first_class,
                   Matrix<double> sums, const std::optional<Matrix<double>>& timed_sums,
                   const std::optional<Vector<const double>>& norms) {
  const Index n_rows = rows.n_rows(), width = rows.n_columns(), n_problems = sums.shape(0);
  require(n_problems <= kMostProblems, "too many problems for one call");
  require(Index(codes.size()) == n_rows && (!weights || Index(weights->size()) == n_rows) &&
              (!norms || Index(norms->size()) == n_rows) &&
              has_shape(sums, n_problems, width + 1) &&
              (!timed_sums || has_shape(*timed_sums, n_problems, width + 1)),
          "shapes differ");
  const StepRange range{
      .visits = {visits.data(), visits.size()},
      .steps_done = steps_done,
      .codes = codes.data(),
      .first_class = first_class,
      .weights = weights ? weights->data() : nullptr,
      .lamda = lamda,
      .bias_square = bias_square,
      .sums = {sums.data(), n_problems, width},
      .timed_sums = {timed_sums ? timed_sums->data() : nullptr, n_problems, width}};
  std::uint64_t last_row = 0;  // A negative number becomes a huge one.
  for (const std::uint64_t i : range.visits) last_row = std::max(last_row, i);
  require(last_row < std::uint64_t(n_rows), "a row is out of range");
  rows.visit([&](const auto& view) { run(view, range, norms ? norms->data() : nullptr); });
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  const auto optional = nb::arg().noconvert().none();
  module.attr("PEGASOS_MOST_PROBLEMS") = kMostProblems;
  module.def("pegasos_steps", &pegasos_steps, nb::arg(), exact, optional, exact, nb::arg(),
             nb::arg(), nb::arg(), nb::arg(), exact, optional, optional, ReleaseGil());
});

}  // namespace
}  // namespace hingemix::pegasos
