// Dense rows in T, less a common centre, packed as the columns of a kernel block.
#pragma once

#include "kernel/tile.hpp"
#include "transpose.hpp"

namespace hingemix {

// `Products` is the class that measures rows against the panels. Its sums restart after every
// kStretch features, which loses several times less to rounding than one long sum. The error bound
// in svm/_kernel/arithmetic.py counts on that. Its `norm_of_stretch` multiplies them by themselves.
template <class T, class Products>
class FloatPanels {
 public:
  using Value = T;
  static constexpr int kWidth = kTileVectors * kLanes<T>;

  FloatPanels(const Rows& source, RowList columns, const double* centre)
      : depth_(source.n_columns()),
        padded_(round_up(columns.size(), kWidth)),
        centre_(centre, centre + depth_),
        panels_(padded_ * depth_),
        norms_(padded_) {
    constexpr int lanes = kLanes<T>;
    const Index stride = round_up(depth_, lanes);
    const Buffer<T> rows(lanes * stride);
    std::fill_n(rows.data(), lanes * stride, T(0));
    for (Index first = 0; first < padded_; first += lanes) {
      for (int lane = 0; lane < lanes; ++lane)
        norms_[first + lane] = read_row(source, columns, first + lane, &rows[lane * stride]);
      T* target = &panels_[first / kWidth * kWidth * depth_ + first % kWidth];
      for (Index k = 0; k < depth_; k += lanes)
        transpose_square<T, lanes>(&rows[k], stride, depth_ - k, target + k * kWidth, kWidth);
    }
  }

  const T* norms() const { return norms_.data(); }

  Index rows_per_block() const {
    return round_up(kBlockBytes / sizeof(T) / depth_ + 1, kStripRows);
  }

 protected:
  // Writes the centred row, or zeros past the end of the list, and returns its squared norm.
  T read_row(const Rows& source, RowList rows, Index position, T* target) const {
    const double* centre = centre_.data();
    const Index depth = depth_;
    if (position >= std::ssize(rows)) {
      std::fill_n(target, depth, T(0));
      return 0;
    }
    source.visit([&](const auto& view) {
      if (position + 2 < std::ssize(rows)) view.prefetch(rows[position + 2]);
      if (view.kSparse) {
        for (Index k = 0; k < depth; ++k) target[k] = T(-centre[k]);
      }
      view.for_each(rows[position], [=](Index k, double x) { target[k] = T(x - centre[k]); });
    });
    double norm = 0;
    for (Index k = 0; k < depth; k += Products::kStretch)
      norm += Products::norm_of_stretch(target + k, std::min(Products::kStretch, depth - k));
    return T(norm);
  }

  // For fetching the panel after the one at `first_column`, in `n_pieces` pieces.
  Lookahead next_panel(Index first_column, Index n_pieces) const {
    const Index next = first_column + kWidth;
    Lookahead lookahead;
    lookahead.aim(panels_.data() + next * depth_, next < padded_ ? kWidth * depth_ * sizeof(T) : 0,
                  n_pieces);
    return lookahead;
  }

  // Leaves the whole sums in `sums`. add_stretch(start, end) adds the terms of some features to
  // them, and `out` holds those of the stretches before.
  template <int kHeight, class AddStretch>
  HINGEMIX_INLINE void add_up(Vec<T> (&sums)[kHeight][kTileVectors], T* out,
                              AddStretch add_stretch) const {
    const Index depth = depth_;
    const auto place = [=](int r, int v) { return out + r * kWidth + v * kLanes<T>; };
    for (Index start = 0;; start += Products::kStretch) {
      for_each_sum<kHeight>([&](int r, int v) { sums[r][v] = Vec<T>{}; });
      const Index end = std::min(depth, start + Products::kStretch);
      add_stretch(start, end);
      if (start) for_each_sum<kHeight>([&](int r, int v) { sums[r][v] += load(place(r, v)); });
      if (end == depth) break;
      for_each_sum<kHeight>([&](int r, int v) { store(place(r, v), sums[r][v]); });
    }
  }

  Index depth_, padded_;
  std::vector<double> centre_;
  Buffer<T> panels_, norms_;
};

}  // namespace hingemix
