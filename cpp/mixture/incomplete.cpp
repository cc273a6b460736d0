// The exact E-step for rows with missing values (NaN), in float64, one row at a time.
//
// With F a component's whitener, the expected value of the missing features is the one that makes
// |F (x - mean)| smallest, and what is left of that length is the distance in the marginal.
// So the columns of F for the missing features are orthonormalised, once for each run of rows
// that lack the same features: q = F u. The conditional covariance is then the sum of u u'.
//
// reg_covar acts as noise of that variance on each observed value. The noise reaches the missing
// features only through their regression B on the observed ones, so a row should gain
// reg_covar [I; B] [I; B]'. The M-step adds reg_covar I, and this pass adds the difference.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <cmath>
#include <optional>

#include "exp.hpp"
#include "mixture/tile.hpp"

namespace hingemix::mixture {
namespace {

constexpr int kStep = kLanes<double>;
constexpr double kHalfLogTwoPi = 0.91893853320467274178, kNegligible = 1e-19;
// B is left out while reg_covar is less than this part of every conditional variance.
constexpr double kNegligibleNoise = 1e-4;

// These read and write whole vectors, so arrays must be padded.
HINGEMIX_INLINE double dot(const double* a, const double* b, Index size) {
  Vec<double> sum{};
  for (Index j = 0; j < size; j += kStep) sum += load(a + j) * load(b + j);
  return sum_lanes(sum);
}

HINGEMIX_INLINE void add_scaled(double* target, double factor, const double* source, Index size) {
  for (Index j = 0; j < size; j += kStep)
    store(target + j, load(target + j) + factor * load(source + j));
}

// Each component's distribution of the missing features of one row, given the others.
class Conditionals {
 public:
  // `columns` holds each whitener's diagonal, or its columns one after another.
  Conditionals(Vector<const double> offsets, Matrix<const double> means,
               Matrix<const double> columns)
      : n(offsets.size()),
        d(means.shape(1)),
        padded(round_up(d, kStep)),
        diagonal(Index(columns.shape(1)) == d),
        offsets_(offsets.data()),
        means_(means.data()),
        columns_(columns.size() / std::max<Index>(d, 1) * padded),
        marginal_offsets_(offsets.data(), offsets.data() + n),
        centred_(n * padded),
        whitened_(padded),
        responsibilities_(round_up(n, kStep)) {
    require(n > 0 && d > 0 && Index(means.shape(0)) == n && Index(columns.shape(0)) == n &&
                (diagonal || Index(columns.shape(1)) == d * d),
            "shapes differ");
    for (Index j = 0; j < Index(columns.size()) / d; ++j)
      std::copy_n(columns.data() + j * d, d, &columns_[j * padded]);
  }

  bool has_same_pattern(const double* row) const {
    Index n_missing = 0;
    for (Index j = 0; j < d; ++j) n_missing += std::isnan(row[j]);
    return n_missing == Index(missing.size()) &&
           std::all_of(missing.begin(), missing.end(), [&](Index j) { return std::isnan(row[j]); });
  }

  void set_pattern(const double* row) {
    missing.clear();
    for (Index j = 0; j < d; ++j) {
      if (std::isnan(row[j])) missing.push_back(j);
    }
    if (!diagonal) bases_.assign(n * missing.size() * 2 * padded, 0.0);
    for (Index k = 0; k < n; ++k) {
      marginal_offsets_[k] = offsets_[k];
      for (Index a = 0; a < Index(missing.size()); ++a) {
        const double length = diagonal ? columns_[k * padded + missing[a]] : orthonormalise(k, a);
        marginal_offsets_[k] += kHalfLogTwoPi - std::log(length);
      }
    }
  }

  // Returns the row's largest log-density, and minus the log of its largest responsibility.
  std::pair<double, double> expect(const double* row, Index label) {
    require(label < n, "a label is out of range");
    std::fill(responsibilities_.begin(), responsibilities_.end(),
              -std::numeric_limits<double>::infinity());
    for (Index k = 0; k < n; ++k) {
      if (label < 0 || k == label)
        responsibilities_[k] = lane_max(marginal_offsets_[k] - complete(k, row) / 2, -1e300);
    }
    const double largest = *std::max_element(responsibilities_.begin(), responsibilities_.end());
    double sum = 0;
    for (Index k = 0; k < n; k += kStep) {
      store(&responsibilities_[k], exp_lanes<double>(load(&responsibilities_[k]) - largest));
      sum += sum_lanes(load(&responsibilities_[k]));
    }
    for (double& responsibility : responsibilities_) responsibility /= sum;
    return {largest, std::log(sum)};
  }

  double responsibility(Index k) const { return responsibilities_[k]; }
  // The last row minus the component's mean, with expected values where it has NaN.
  const double* centred(Index k) const { return &centred_[k * padded]; }
  const double* direction(Index k, Index a) const { return &bases_[basis_at(k, a) + padded]; }
  // An entry of the inverse of a full covariance.
  double precision(Index k, Index i, Index j) const {
    return dot(&columns_[(k * d + i) * padded], &columns_[(k * d + j) * padded], padded);
  }
  double deviation(Index k, Index j) const { return 1 / columns_[k * padded + j]; }

  const Index n, d, padded;
  const bool diagonal;
  std::vector<Index> missing;

 private:
  // Where q is for missing feature a; u follows it.
  Index basis_at(Index k, Index a) const { return (k * missing.size() + a) * 2 * padded; }

  double orthonormalise(Index k, Index a) {
    double* pair = &bases_[basis_at(k, a)];
    std::copy_n(&columns_[(k * d + missing[a]) * padded], padded, pair);
    pair[padded + missing[a]] = 1;
    for (Index b = 0; b < a; ++b) {
      const double* earlier = &bases_[basis_at(k, b)];
      add_scaled(pair, -dot(earlier, pair, padded), earlier, 2 * padded);
    }
    const double length = std::sqrt(dot(pair, pair, padded)), scale = 1 / length;
    for (Index j = 0; j < 2 * padded; ++j) pair[j] *= scale;
    return length;
  }

  // Fills in centred(k), and returns the squared distance.
  double complete(Index k, const double* row) {
    double *c = &centred_[k * padded], *z = whitened_.data();
    for (Index j = 0; j < d; ++j) c[j] = row[j] - means_[k * d + j];
    for (const Index j : missing) c[j] = 0;
    if (diagonal) {
      for (Index j = 0; j < d; ++j) z[j] = c[j] * columns_[k * padded + j];
      return dot(z, z, padded);
    }
    const double* columns = &columns_[k * d * padded];
    for (Index i = 0; i < padded; i += kStep) {
      Vec<double> sum{};
      for (Index j = 0; j < std::min(d, i + kStep); ++j)
        sum += c[j] * load(columns + j * padded + i);
      store(z + i, sum);
    }
    for (Index a = 0; a < Index(missing.size()); ++a) {
      const double *q = &bases_[basis_at(k, a)], along = dot(q, z, padded);
      add_scaled(z, -along, q, padded);
      add_scaled(c, -along, q + padded, padded);
    }
    return dot(z, z, padded);
  }

  const double *offsets_, *means_;
  std::vector<double> columns_, marginal_offsets_, bases_, centred_, whitened_, responsibilities_;
};

// Expected moments about the means, in rows padded to whole vectors.
class ExpectedMoments {
 public:
  ExpectedMoments(const Conditionals& model, double reg_covar)
      : model_(model),
        reg_covar_(reg_covar),
        n_seconds_(model.diagonal ? 1 : model.d),
        counts_(model.n),
        run_counts_(model.n),
        firsts_(model.n * model.padded),
        seconds_(model.n * n_seconds_ * model.padded),
        precisions_(model.n) {
    for (Index k = 0; reg_covar > 0 && !model.diagonal && k < model.n; ++k) {
      double largest = 0;
      for (Index j = 0; j < model.d; ++j) largest = std::max(largest, model.precision(k, j, j));
      if (reg_covar * largest < kNegligibleNoise) continue;
      precisions_[k].resize(model.d * model.padded);
      for (Index i = 0; i < model.d; ++i) {
        for (Index j = 0; j <= i; ++j) {
          precisions_[k][i * model.padded + j] = precisions_[k][j * model.padded + i] =
              model.precision(k, i, j);
        }
      }
    }
  }

  void add_row(double weight) {
    for (Index k = 0; k < model_.n; ++k) {
      if (model_.responsibility(k) < kNegligible) continue;
      const double responsibility = weight * model_.responsibility(k);
      run_counts_[k] += responsibility;
      add_scaled(&firsts_[k * model_.padded], responsibility, model_.centred(k), model_.padded);
      add_square(k, responsibility, model_.centred(k));
    }
  }

  // Adds the conditional covariance, which is the same for all rows of a run.
  void end_run() {
    for (Index k = 0; k < model_.n; ++k) {
      const double count = std::exchange(run_counts_[k], 0);
      counts_[k] += count;
      for (Index a = 0; count > 0 && a < Index(model_.missing.size()); ++a) {
        const Index j = model_.missing[a];
        if (model_.diagonal) {
          seconds_[k * model_.padded + j] +=
              count * (std::pow(model_.deviation(k, j), 2) - reg_covar_);
        } else {
          add_square(k, count, model_.direction(k, a));
          seconds_[(k * model_.d + j) * model_.padded + j] -= count * reg_covar_;
        }
      }
      if (count > 0 && !precisions_[k].empty()) add_regressed_noise(k, count * reg_covar_);
    }
  }

  void write(Matrix<double> out) const {
    const Index d = model_.d, padded = model_.padded;
    require(Index(out.shape(0)) == model_.n && Index(out.shape(1)) == 1 + d + n_seconds_ * d,
            "shapes differ");
    double* at = out.data();
    for (Index k = 0; k < model_.n; ++k) {
      *at++ = counts_[k];
      at = std::copy_n(&firsts_[k * padded], d, at);
      const double* second = &seconds_[k * n_seconds_ * padded];
      for (Index i = 0; i < n_seconds_; ++i) {
        for (Index j = 0; j < d; ++j)
          *at++ = model_.diagonal || j <= i ? second[i * padded + j] : second[j * padded + i];
      }
    }
  }

 private:
  void add_square(Index k, double weight, const double* c) {
    double* second = &seconds_[k * n_seconds_ * model_.padded];
    for (Index i = 0; i < model_.d; ++i) {
      if (model_.diagonal) {
        second[i] += weight * c[i] * c[i];
      } else if (c[i] != 0) {
        add_scaled(second + i * model_.padded, weight * c[i], c, i + 1);
      }
    }
  }

  // Adds noise * B beside the missing features and noise * B B' among them. B is minus the
  // conditional covariance times the rows of the precision matrix for those features.
  void add_regressed_noise(Index k, double noise) {
    const std::vector<Index>& missing = model_.missing;
    const Index m = missing.size(), d = model_.d, padded = model_.padded;
    regression_.assign((m + 1) * padded, 0.0);
    double *product = &regression_[m * padded], *second = &seconds_[k * d * padded];
    for (Index a = 0; a < m; ++a) {
      const double* u = model_.direction(k, a);
      std::fill_n(product, padded, 0.0);
      for (Index b = 0; b <= a; ++b)
        add_scaled(product, u[missing[b]], &precisions_[k][missing[b] * padded], padded);
      for (const Index j : missing) product[j] = 0;
      for (Index b = 0; b <= a; ++b)
        add_scaled(&regression_[b * padded], -u[missing[b]], product, padded);
    }
    for (Index a = 0; a < m; ++a) {
      const double* row = &regression_[a * padded];
      const Index j = missing[a];
      add_scaled(second + j * padded, noise, row, j);
      for (Index i = j + 1; i < d; ++i) second[i * padded + j] += noise * row[i];
      for (Index b = 0; b <= a; ++b)
        second[j * padded + missing[b]] += noise * dot(row, &regression_[b * padded], padded);
    }
  }

  const Conditionals& model_;
  const double reg_covar_;
  const Index n_seconds_;
  std::vector<double> counts_, run_counts_, firsts_, seconds_, regression_;
  // Empty for a component whose B is left out.
  std::vector<std::vector<double>> precisions_;
};

// As em_moments, with the means as centres.
std::pair<double, double> incomplete_moments(
    Matrix<const double> rows, Vector<const double> weights, Vector<const Index> labels,
    Vector<const double> offsets, Matrix<const double> means, Matrix<const double> columns,
    double reg_covar, Matrix<double> out) {
  Conditionals model(offsets, means, columns);
  require(Index(rows.shape(1)) == model.d && weights.size() == rows.shape(0) &&
              labels.size() == rows.shape(0),
          "shapes differ");
  ExpectedMoments moments(model, reg_covar);
  double log_likelihood = 0, total_entropy = 0;
  for (Index i = 0; i < Index(rows.shape(0)); ++i) {
    const double *row = rows.data() + i * model.d, weight = weights.data()[i];
    if (!model.has_same_pattern(row)) {
      moments.end_run();
      model.set_pattern(row);
    }
    const auto [largest, entropy] = model.expect(row, labels.data()[i]);
    log_likelihood += weight * (largest + entropy);
    total_entropy += weight * entropy;
    moments.add_row(weight);
  }
  moments.end_run();
  moments.write(out);
  return {log_likelihood, total_entropy};
}

// Finds each row's log-density and responsibilities, and replaces each NaN by its expectation.
void incomplete_scores(Matrix<double> rows, Vector<const double> offsets,
                       Matrix<const double> means, Matrix<const double> columns,
                       Vector<double> log_density, Matrix<double> responsibilities) {
  Conditionals model(offsets, means, columns);
  require(Index(rows.shape(1)) == model.d && log_density.size() == rows.shape(0) &&
              responsibilities.shape(0) == rows.shape(0) &&
              Index(responsibilities.shape(1)) == model.n,
          "shapes differ");
  for (Index i = 0; i < Index(rows.shape(0)); ++i) {
    double* row = rows.data() + i * model.d;
    if (!model.has_same_pattern(row)) model.set_pattern(row);
    const auto [largest, entropy] = model.expect(row, -1);
    log_density.data()[i] = largest + entropy;
    for (const Index j : model.missing) row[j] = 0;
    for (Index k = 0; k < model.n; ++k) {
      responsibilities.data()[i * model.n + k] = model.responsibility(k);
      for (const Index j : model.missing)
        row[j] += model.responsibility(k) * (means.data()[k * model.d + j] + model.centred(k)[j]);
    }
  }
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  module.def("incomplete_moments", &incomplete_moments, exact, exact, exact, exact, exact, exact,
             nb::arg(), exact, ReleaseGil());
  module.def("incomplete_scores", &incomplete_scores, exact, exact, exact, exact, exact, exact,
             ReleaseGil());
});

}  // namespace
}  // namespace hingemix::mixture
