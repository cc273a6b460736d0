// SMO on whole small problems in float64, many to a call. See svm/_kernel/batch.py.
#include <numeric>

#include "dual/lazy_gram.hpp"
#include "dual/optimality.hpp"

namespace hingemix {
namespace {

constexpr double kRoundoff = std::numeric_limits<double>::epsilon() / 2;

// The memory that the problems of one call use in turn.
struct Scratch {
  // Of a whole problem, and of its unsettled variables.
  LazyGram<double> gram, part;
  std::vector<Index> chosen;
  std::vector<double> values, errors;

  Scratch(Index size, Index copies)
      : gram(size / copies, copies), part(size / 2, 1), chosen(size), values(size), errors(size) {}
};

// Problem p has the variables from starts[p] on, with any second group from splits[p] on, and the
// samples from starts[p] / copies on. Its line of `report` gets the violation, primal, dual, the
// two levels, the steps, and 0 if it met the goal or otherwise 1.
struct SmallProblems {
  Matrix<double> table;
  Vector<const Index> starts, splits;
  // For each sample, the two lines of `KernelSource.rounding`.
  Matrix<const double> rounding;
  double least_error;
  bool is_one_sided, shrinking;
  double tol, max_gap;
  // A problem gets the work of `steps_per_variable` times its size plus `spare_steps` steps on all
  // its variables, and at most `max_steps` steps.
  Index steps_per_variable, spare_steps, max_steps;
  Matrix<double> report;

  Index n_samples() const { return rounding.shape(1); }

  // open(gram, first sample, number of samples) must call gram.open.
  template <class Open>
  void solve_all(Open open) const {
    const Index n_problems = splits.size(), size = table.shape(1);
    require(starts.size() == splits.size() + 1 && Index(report.shape(0)) == n_problems &&
                report.shape(1) >= 7 && rounding.shape(0) == 2 && n_samples() > 0 &&
                (size == n_samples() || (size == 2 * n_samples() && n_problems == 1)),
            "shapes differ");
    const DualVariables all(Matrix<const double>(table), size);
    const Index copies = size / n_samples();
    Index largest = 0;
    for (Index p = 0; p < n_problems; ++p)
      largest = std::max(largest, all.part(starts(p), splits(p), starts(p + 1)).size);
    require(largest <= kMaxWorkingSet && (copies == 1 || largest == size),
            "a problem is too large");
    Scratch scratch(largest, copies);
    for (Index p = 0; p < n_problems; ++p) {
      const DualVariables dual = all.part(starts(p), splits(p), starts(p + 1));
      open(scratch.gram, starts(p), dual.size / copies);
      solve(p, dual, scratch);
    }
  }

  // Rounds as in svm/_kernel/solver.py: a short run on all variables, and then runs on the
  // unsettled ones while those are few.
  void solve(Index p, const DualVariables& dual, Scratch& scratch) const {
    double* beta = &table(DualVariables::kBetaLine, starts(p));
    const Index size = dual.size;
    // Work is counted as steps times the variables that they read.
    Index steps = 0, work_left = (steps_per_variable * size + spare_steps) * size;
    Optimality found;
    const auto is_done = [&] { return found.violation <= tol && found.gap() <= max_gap; };
    const auto measure = [&] {
      take_residuals(starts(p), dual, scratch.gram, scratch.errors.data());
      found = optimality_of(dual, scratch.errors.data(), is_one_sided);
    };
    for (measure(); !is_done() && steps < max_steps && work_left > 0; measure()) {
      double sought = tol;
      if (found.violation <= tol) {
        // Budget.limit_work_near_zero decides how far such a problem is taken.
        if (found.gap() > 0.5 && steps && std::abs(found.dual) <= tol * found.beta_sum) break;
        sought = found.violation * std::clamp(max_gap / found.gap() / 2, 0.01, 0.5);
      }
      sought *= 0.8;
      Index* chosen = scratch.chosen.data();
      const Index count =
          shrinking && steps ? list_unsettled(dual, 0.2 * found.violation, chosen) : size;
      Index taken = 0;
      if (0 < count && 2 * count <= size) {
        double* diagonal = scratch.part.open(count, [&](Index k, double* out) {
          const double* row = scratch.gram.row(chosen[k]);
          for (Index j = 0; j < count; ++j) out[j] = row[chosen[j]];
        });
        for (Index k = 0; k < count; ++k) diagonal[k] = scratch.gram.diagonal(chosen[k]);
        // A step has some work besides its reading.
        const Index cost = count + 64, allowed = std::min(max_steps - steps, work_left / cost + 1);
        taken = Smo<double, LazyGram<double>>(dual, RowList(chosen, count), scratch.part,
                                              scratch.values.data())
                    .run(std::max(sought, 0.03 * found.violation), allowed);
        for (Index k = 0; k < count; ++k) beta[chosen[k]] = scratch.values[k];
        work_left -= taken * cost + size * size / 8;
      } else {
        std::iota(chosen, chosen + size, 0);
        taken = Smo<double, LazyGram<double>>(dual, RowList(chosen, size), scratch.gram, beta)
                    .run(sought, std::min(max_steps - steps, size / 2 + 100));
        work_left -= taken * size + size * size / 8;
      }
      if (!taken) break;
      steps += taken;
    }
    const std::array line{found.violation, found.primal,  found.dual,        found.levels[0],
                          found.levels[1], double(steps), double(!is_done())};
    std::copy(line.begin(), line.end(), &report(p, 0));
  }

  // Computes the residuals afresh, with the error bounds of DualProblem.error_bounds.
  void take_residuals(Index first, const DualVariables& dual, LazyGram<double>& gram,
                      double* errors) const {
    double* residual = &table(DualVariables::kResidualLine, first);
    const Index size = dual.size, count = std::min(size, n_samples());
    const double *error_roots = &rounding(0, first), *magnitude_roots = &rounding(1, first);
    const auto sample_of = [count](Index i) { return i < count ? i : i - count; };
    for (Index i = 0; i < size; ++i) residual[i] = dual.target[i] - dual.shift[i] * dual.beta[i];
    double by_error = 0, by_magnitude = 0, n_terms = 0;
    for (Index j = 0; j < size; ++j) {
      if (dual.beta[j] == 0) continue;
      DenseRows<double>{gram.row(j), 1, size}.add_to(0, -dual.beta[j], residual);
      by_error += std::abs(dual.beta[j]) * error_roots[sample_of(j)];
      by_magnitude += std::abs(dual.beta[j]) * magnitude_roots[sample_of(j)];
      ++n_terms;
    }
    const double summing = 2 * kRoundoff * std::sqrt(n_terms);
    for (Index i = 0; i < size; ++i) {
      const double terms = magnitude_roots[sample_of(i)] * by_magnitude + std::abs(dual.target[i]);
      errors[i] = least_error + error_roots[sample_of(i)] * by_error + summing * terms;
    }
  }
};

// Sample i is row `indices[i]` of the features.
void solve_from_features(const SmallProblems& problems, Vector<const Index> indices,
                         const Rows& features, Vector<const double> centre,
                         const KernelFunction& function) {
  const RowList rows = checked(indices, features.n_rows());
  require(std::ssize(rows) == problems.n_samples() && Index(centre.size()) == features.n_columns(),
          "lengths differ");
  problems.solve_all([&](LazyGram<double>& gram, Index first, Index count) {
    gram.open(features, rows.subspan(first, count), centre.data(), function);
  });
}

template <class T>
HINGEMIX_INLINE void copy_places(const T* line, RowList places, double* out) {
  for (const Index place : places) *out++ = line[place];
}

// Sample i is row and column `indices[i]` of the matrix.
template <class T>
void solve_from_matrix(const SmallProblems& problems, Vector<const Index> indices,
                       Matrix<const T> matrix) {
  const RowList rows = checked(indices, std::min(matrix.shape(0), matrix.shape(1)));
  require(std::ssize(rows) == problems.n_samples(), "lengths differ");
  problems.solve_all([&](LazyGram<double>& gram, Index first, Index count) {
    const RowList own = rows.subspan(first, count);
    double* diagonal = gram.open(
        count, [&, own](Index i, double* out) { copy_places(&matrix(own[i], 0), own, out); });
    for (const Index i : own) *diagonal++ = matrix(i, i);
  });
}

// Each problem is a pair of classes, whose second starts at its sample in `seconds`. Sample i is
// row and column `indices[i]` of its side's matrix. `between` has the first side's rows and the
// second side's columns.
void solve_from_blocks(const SmallProblems& problems, Vector<const Index> indices,
                       Vector<const Index> seconds, Matrix<const double> of_first,
                       Matrix<const double> of_second, Matrix<const double> between) {
  const auto limit = [](const Matrix<const double>& own, std::size_t most) {
    return Index(std::min({own.shape(0), own.shape(1), most}));
  };
  const Index n_first = limit(of_first, between.shape(0)),
              n_second = limit(of_second, between.shape(1)), stride = between.shape(1);
  const RowList all = checked(indices, std::max(n_first, n_second));
  require(std::ssize(all) == problems.n_samples() && seconds.size() == problems.splits.size(),
          "lengths differ");
  const Index* second = seconds.data();
  problems.solve_all([&](LazyGram<double>& gram, Index first, Index count) {
    const Index split = *second++ - first;
    require(0 <= split && split <= count, "not a pair of classes");
    const RowList left = all.subspan(first, split),
                  right = all.subspan(first + split, count - split);
    require(std::ranges::all_of(left, [=](Index i) { return i < n_first; }) &&
                std::ranges::all_of(right, [=](Index i) { return i < n_second; }),
            "a sample is outside its block");
    double* diagonal = gram.open(count, [&, left, right, split](Index i, double* out) {
      if (i < split) {
        copy_places(&of_first(left[i], 0), left, out);
        copy_places(&between(left[i], 0), right, out + split);
      } else {
        const double* column = &between(0, right[i - split]);
        for (const Index row : left) *out++ = column[row * stride];
        copy_places(&of_second(right[i - split], 0), right, out);
      }
    });
    for (const Index i : left) *diagonal++ = of_first(i, i);
    for (const Index i : right) *diagonal++ = of_second(i, i);
  });
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  const auto any = nb::arg();
  nb::class_<SmallProblems>(module, "SmallProblems")
      .def(nb::init<Matrix<double>, Vector<const Index>, Vector<const Index>, Matrix<const double>,
                    double, bool, bool, double, double, Index, Index, Index, Matrix<double>>(),
           exact, exact, exact, exact, any, any, any, any, any, any, any, any, exact)
      .def("solve_from_features", &solve_from_features, exact, any, exact, any, ReleaseGil())
      .def("solve_from_blocks", &solve_from_blocks, exact, exact, exact, exact, exact, ReleaseGil())
      .def("solve_from_matrix", &solve_from_matrix<double>, exact, exact, ReleaseGil())
      .def("solve_from_matrix", &solve_from_matrix<float>, exact, exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix
