// One step of k-means++ seeding, and one step of Lloyd's algorithm, in float64.
// A centre is subtracted before anything is multiplied, so distant clusters keep their digits.
#include <nanobind/stl/optional.h>

#include <numeric>
#include <optional>

#include "mixture/tile.hpp"
#include "rows.hpp"

namespace hingemix::mixture {
namespace {

constexpr int kStep = kLanes<double>, kStrip = kStripRows<double>, kCentresAtOnce = 4;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <int R>
void distances_to_some(const double* strip, const double* centres, Index d, double* out) {
  Vec<double> sums[R][kStripVectors] = {};
  for (Index j = 0; j < d; ++j) {
    HINGEMIX_UNROLL for (int r = 0; r < R; ++r) {
      HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
        const Vec<double> difference = load(strip + j * kStrip + v * kStep) - centres[r * d + j];
        sums[r][v] += difference * difference;
      }
    }
  }
  HINGEMIX_UNROLL for (int r = 0; r < R; ++r) {
    HINGEMIX_UNROLL for (int v = 0; v < kStripVectors; ++v) {
      store(out + r * kStrip + v * kStep, sums[r][v]);
    }
  }
}

// The squared distance of the tile's row i from centre k goes to out[k * kStrip + i].
void squared_distances(Tile<double>& tile, const double* centres, Index n, double* out) {
  tile.transpose(0);
  for (Index k = 0; k < n; k += kCentresAtOnce) {
    with_size<kCentresAtOnce>(std::min<Index>(kCentresAtOnce, n - k), [&]<int R>() {
      distances_to_some<R>(tile.strip(0), centres + k * tile.width, tile.width, out + k * kStrip);
    });
  }
}

// For each row of a strip: the first centre among those at the least distance, and its lead, which
// is how much further away the next centre is.
void find_nearest(const double* distances, Index n, Index* nearest, double* leads) {
  HINGEMIX_UNROLL for (int i = 0; i < kStrip; i += kStep) {
    Vec<double> least = load(distances + i), next = broadcast(kInfinity);
    Vec<Index> best{};
    for (Index k = 1; k < n; ++k) {
      const Vec<double> distance = load(distances + k * kStrip + i);
      best = distance < least ? broadcast(k) : best;
      next = lane_min(lane_max(distance, least), next);
      least = lane_min(distance, least);
    }
    store(nearest + i, best);
    store(leads + i, root_lanes<double>(next) - root_lanes<double>(least));
  }
}

// How much the lead of a row can fall: the move of its centre plus the longest move of another.
std::vector<double> lead_losses(const Matrix<const double>& moves) {
  const DenseRows<double> rows{moves.data(), Index(moves.shape(0)), Index(moves.shape(1))};
  std::vector<double> losses(rows.n_rows);
  double longest = 0, second = 0;
  for (Index k = 0; k < rows.n_rows; ++k) {
    losses[k] = std::sqrt(rows.squared_norm(k));
    second = std::max(second, std::min(losses[k], longest));
    longest = std::max(longest, losses[k]);
  }
  for (double& loss : losses) loss += loss == longest ? second : longest;
  return losses;
}

// Gives each row from `start` its nearest centre, or its label where that is not negative, and
// notes the squared distance and the lead. Row k of `out` becomes group k's weight and its first
// moments about centres[k].
//
// With `moves`, the centres have moved since `groups` and `leads` were found. Rows whose centre
// still leads are then skipped, and `out` has only what the groups gain and lose.
void assign_to_centres(const Table& table, Index start, Vector<const double> weights,
                       std::optional<Vector<const Index>> labels, Matrix<const double> centres,
                       std::optional<Matrix<const double>> moves, Vector<Index> groups,
                       Vector<double> closest, Vector<double> leads, Matrix<double> out) {
  const Index n = centres.shape(0), d = table.shape(1), n_rows = groups.size();
  require(start >= 0 && start + n_rows <= Index(table.shape(0)), "the rows are out of range");
  require(n > 0 && d > 0 && Index(centres.shape(1)) == d && weights.size() == table.shape(0) &&
              (!labels || labels->size() == table.shape(0)) && closest.size() == groups.size() &&
              (!moves || (Index(moves->shape(0)) == n && Index(moves->shape(1)) == d)) &&
              leads.size() == groups.size() && Index(out.shape(0)) == n &&
              Index(out.shape(1)) == 1 + d,
          "shapes differ");
  const Buffer<Index> doubtful(n_rows);
  Index n_doubtful = n_rows;
  if (moves) {
    const std::vector<double> losses = lead_losses(*moves);
    const Index* known = groups.data();
    double* lead = leads.data();
    n_doubtful = list_where(0, n_rows, doubtful.data(), [&](Index i) {
      require(std::size_t(known[i]) < std::size_t(n), "a group is out of range");
      return !((lead[i] -= losses[known[i]]) > 0);
    });
  } else {
    std::iota(doubtful.data(), doubtful.data() + n_rows, 0);
  }

  const Index padded = round_up(d, kStep);
  Tile<double> tile(table, kStrip);
  const Buffer<double> distances(n * kStrip), sums(n * padded), padded_centres(n * d + kStep);
  std::vector<double> counts(n);
  std::fill_n(sums.data(), n * padded, 0.0);
  store(std::copy_n(centres.data(), n * d, padded_centres.data()), Vec<double>{});
  const auto add = [&](Index k, double weight, const double* row) {
    const double* centre = &padded_centres[k * d];
    double* sum = &sums[k * padded];
    counts[k] += weight;
    for (Index j = 0; j < padded; j += kStep)
      store(sum + j, load(sum + j) + weight * (load(row + j) - load(centre + j)));
  };
  for (Index top = 0; top < n_doubtful; top += kStrip) {
    const Index *rows = &doubtful[top], count = std::min<Index>(kStrip, n_doubtful - top);
    Index nearest[kStrip];
    double found_leads[kStrip];
    tile.read(start, rows, count);
    squared_distances(tile, centres.data(), n, distances.data());
    find_nearest(distances.data(), n, nearest, found_leads);
    for (Index i = 0; i < count; ++i) {
      const Index row = rows[i], label = labels ? labels->data()[start + row] : -1;
      require(label < n, "a label is out of range");
      const Index k = label < 0 ? nearest[i] : label;
      const Index last = std::exchange(groups.data()[row], k);
      closest.data()[row] = distances[k * kStrip + i];
      leads.data()[row] = label < 0 ? found_leads[i] : kInfinity;
      if (moves && k == last) continue;
      add(k, weights.data()[start + row], tile.row(i));
      if (moves) add(last, -weights.data()[start + row], tile.row(i));
    }
  }
  for (Index k = 0; k < n; ++k) {
    out.data()[k * (1 + d)] = counts[k];
    std::copy_n(&sums[k * padded], d, out.data() + k * (1 + d) + 1);
  }
}

// `closest` holds each row's squared distance from the centres so far. Returns the candidate that
// lowers their weighted sum the most, and updates them for it.
Index add_best_centre(const Table& table, Vector<const double> weights,
                      Matrix<const double> candidates, Vector<double> closest) {
  const Index n = candidates.shape(0), n_rows = table.shape(0);
  require(n > 0 && table.shape(1) > 0 && candidates.shape(1) == table.shape(1) &&
              Index(weights.size()) == n_rows && Index(closest.size()) == n_rows,
          "shapes differ");
  Tile<double> tile(table, kStrip);
  const Buffer<double> distances(n * round_up(n_rows, kStrip));
  std::vector<double> totals(n);
  for (Index top = 0; top < n_rows; top += kStrip) {
    const Index count = std::min<Index>(kStrip, n_rows - top);
    double* found = &distances[top * n];
    tile.read(top, count);
    squared_distances(tile, candidates.data(), n, found);
    for (Index k = 0; k < n; ++k) {
      double total = 0;
      for (Index i = 0; i < count; ++i)
        total += weights.data()[top + i] * lane_min(found[k * kStrip + i], closest.data()[top + i]);
      totals[k] += total;
    }
  }
  const Index best = std::min_element(totals.begin(), totals.end()) - totals.begin();
  for (Index top = 0; top < n_rows; top += kStrip) {
    const double* found = &distances[top * n + best * kStrip];
    for (Index i = 0; i < std::min<Index>(kStrip, n_rows - top); ++i)
      closest.data()[top + i] = lane_min(found[i], closest.data()[top + i]);
  }
  return best;
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  const auto optional = nb::arg().noconvert().none();
  module.def("assign_to_centres", &assign_to_centres, exact, nb::arg(), exact, optional, exact,
             optional, exact, exact, exact, exact, ReleaseGil());
  module.def("add_best_centre", &add_best_centre, exact, exact, exact, exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix::mixture
