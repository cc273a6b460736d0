// One step of k-means++ seeding, and the two steps of Lloyd's algorithm, in float64.
// A centre is subtracted before anything is multiplied, so distant clusters keep their digits.
#include <numeric>
#include <vector>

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

// Rows in groups around centres. It works in the arrays that it is given.
//
// Row k of `sums` is group k's weight, and then its first moments about centres[k]. `labels` is
// empty if none is known.
class Partition {
 public:
  Partition(Table table, Vector<const double> weights, Vector<const Index> labels,
            Matrix<double> centres, Vector<Index> groups, Matrix<double> sums)
      : table_(table),
        weights_(weights),
        labels_(labels),
        centres_(centres),
        groups_(groups),
        sums_(sums),
        n_(centres.shape(0)),
        d_(table.shape(1)),
        leads_(groups.size()),
        losses_(n_),
        padded_centres_(centres.data(), centres.data() + centres.size()) {
    require(n_ > 0 && d_ > 0 && Index(centres.shape(1)) == d_ && weights.size() == table.shape(0) &&
                groups.size() == table.shape(0) &&
                (!labels.size() || labels.size() == table.shape(0)) && fits(sums),
            "shapes differ");
    padded_centres_.resize(centres.size() + kStep);
  }

  // Moves each centre to the mean of its group. Returns the sum of the squared moves.
  double move_centres() {
    double squares = 0, longest = 0, second = 0;
    for (Index k = 0; k < n_; ++k) {
      double *centre = &centres_(k, 0), *first = &sums_(k, 1), square = 0;
      const double weight = first[-1], divisor = std::max(weight, 1e-300);
      for (Index j = 0; j < d_; ++j) {
        // Far from the origin, a move may be too small to change its centre.
        const double moved = centre[j] + first[j] / divisor, move = moved - centre[j];
        padded_centres_[k * d_ + j] = centre[j] = moved;
        first[j] -= weight * move;
        square += move * move;
      }
      squares += square;
      losses_[k] = std::sqrt(square);
      second = std::max(second, std::min(losses_[k], longest));
      longest = std::max(longest, losses_[k]);
    }
    // A lead falls by at most the move of the row's centre plus the longest move of another.
    for (double& loss : losses_) loss += loss == longest ? second : longest;
    return squares;
  }

  double least_weight() const {
    double least = kInfinity;
    for (Index k = 0; k < n_; ++k) least = std::min(least, sums_(k, 0));
    return least;
  }

  // Gives each row of a range its nearest centre, or its label where that is not negative, and adds
  // its moments to `out`. Returns the weighted sum of the squared distances of the rows it added.
  //
  // An update follows each move of the centres. It skips the rows whose centre still leads, and
  // adds only what the groups gain and lose.
  double assign(Index start, Index stop, bool is_update, Matrix<double> out) {
    require(0 <= start && start <= stop && stop <= Index(groups_.size()) && fits(out),
            "shapes differ");
    const Buffer<Index> listed(stop - start);
    Index n_listed = stop - start;
    if (is_update) {
      n_listed = list_doubtful(start, stop, listed.data());
    } else {
      std::iota(listed.data(), listed.data() + n_listed, start);
    }

    const Index n = n_, d = d_, padded = round_up(d, kStep);
    const double *weights = weights_.data(), *centres = padded_centres_.data();
    const Index* labels = labels_.size() ? labels_.data() : nullptr;
    Index* groups = groups_.data();
    Tile<double> tile(table_, kStrip);
    const Buffer<double> distances(n * kStrip), sums(n * padded + n);
    double *counts = &sums[n * padded], *leads = leads_.data(), squares = 0;
    std::fill_n(sums.data(), n * padded + n, 0.0);
    const auto add = [&](Index k, double weight, const double* row) {
      double* sum = &sums[k * padded];
      counts[k] += weight;
      for (Index j = 0; j < padded; j += kStep)
        store(sum + j, load(sum + j) + weight * (load(row + j) - load(centres + k * d + j)));
    };
    for (Index top = 0; top < n_listed; top += kStrip) {
      const Index *rows = &listed[top], count = std::min<Index>(kStrip, n_listed - top);
      Index nearest[kStrip];
      double found_leads[kStrip];
      tile.read(rows, count);
      squared_distances(tile, centres, n, distances.data());
      find_nearest(distances.data(), n, nearest, found_leads);
      for (Index i = 0; labels && i < count; ++i) {
        require(labels[rows[i]] < n, "a label is out of range");
        if (labels[rows[i]] >= 0) nearest[i] = labels[rows[i]], found_leads[i] = kInfinity;
      }
      std::uint64_t changed = 0;
      for (Index i = count - 1; i >= 0; --i) {
        leads[rows[i]] = found_leads[i];
        changed = 2 * changed + (!is_update | (groups[rows[i]] != nearest[i]));
      }
      for (; changed; changed &= changed - 1) {
        const Index i = std::countr_zero(changed), row = rows[i];
        const Index last = std::exchange(groups[row], nearest[i]);
        squares += weights[row] * distances[nearest[i] * kStrip + i];
        add(nearest[i], weights[row], tile.row(i));
        if (is_update) add(last, -weights[row], tile.row(i));
      }
    }
    for (Index k = 0; k < n; ++k) {
      out(k, 0) += counts[k];
      for (Index j = 0; j < d; ++j) out(k, 1 + j) += sums[k * padded + j];
    }
    return squares;
  }

 private:
  bool fits(const Matrix<double>& sums) const {
    return Index(sums.shape(0)) == n_ && Index(sums.shape(1)) == 1 + d_;
  }

  // Lowers the leads by what the last move can have cost them, and lists the rows that have none.
  Index list_doubtful(Index start, Index stop, Index* out) {
    const Index* groups = groups_.data();
    const double* losses = losses_.data();
    double* leads = leads_.data();
    std::uint64_t largest = 0;
    for (Index i = start; i < stop; ++i) largest = std::max<std::uint64_t>(largest, groups[i]);
    require(Index(largest) >= 0 && Index(largest) < n_, "a group is out of range");
    const auto lanes_in_doubt = [=](Index i) {
      Vec<double> loss;
      HINGEMIX_UNROLL for (int lane = 0; lane < kStep; ++lane) {
        loss[lane] = losses[groups[i + lane]];
      }
      const Vec<double> lead = load(leads + i) - loss;
      store(leads + i, lead);
      return positive_lanes<double>(lead) ^ ((1 << kStep) - 1);
    };
    const auto in_doubt = [=](Index i) { return !((leads[i] -= losses[groups[i]]) > 0); };
    return list_where(start, stop, out, lanes_in_doubt, in_doubt);
  }

  Table table_;
  Vector<const double> weights_;
  Vector<const Index> labels_;
  Matrix<double> centres_;
  Vector<Index> groups_;
  Matrix<double> sums_;
  Index n_, d_;
  // Every other centre is at least `leads_[i]` further from row i than its own.
  std::vector<double> leads_, losses_, padded_centres_;
};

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
    double *found = &distances[top * n], spare[2][kStrip];
    const double *weight = weights.data() + top, *least = closest.data() + top;
    if (count < kStrip) {
      std::fill(std::copy_n(weight, count, spare[0]), std::end(spare[0]), 0.0);
      std::fill(std::copy_n(least, count, spare[1]), std::end(spare[1]), 0.0);
      weight = spare[0], least = spare[1];
    }
    tile.read(top, count);
    squared_distances(tile, candidates.data(), n, found);
    for (Index k = 0; k < n; ++k, found += kStrip) {
      Vec<double> total{};
      HINGEMIX_UNROLL for (int i = 0; i < kStrip; i += kStep) {
        store(found + i, lane_min(load(found + i), load(least + i)));
        total += load(weight + i) * load(found + i);
      }
      totals[k] += sum_lanes(total);
    }
  }
  const Index best = std::min_element(totals.begin(), totals.end()) - totals.begin();
  for (Index top = 0; top < n_rows; top += kStrip) {
    std::copy_n(&distances[top * n + best * kStrip], std::min<Index>(kStrip, n_rows - top),
                closest.data() + top);
  }
  return best;
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  nb::class_<Partition>(module, "Partition")
      .def(nb::init<Table, Vector<const double>, Vector<const Index>, Matrix<double>, Vector<Index>,
                    Matrix<double>>(),
           exact, exact, exact, exact, exact, exact)
      .def("move_centres", &Partition::move_centres)
      .def("least_weight", &Partition::least_weight)
      .def("assign", &Partition::assign, nb::arg(), nb::arg(), nb::arg(), exact, ReleaseGil());
  module.def("add_best_centre", &add_best_centre, exact, exact, exact, exact, ReleaseGil());
});

}  // namespace
}  // namespace hingemix::mixture
