// Dense products in T, of rows from which a common centre has been taken.
#pragma once

#include "kernel/tile.hpp"
#include "transpose.hpp"

namespace hingemix {

template <class T>
class FloatColumns {
 public:
  using Value = T;
  static constexpr int kRows = 6, kWidth = kTileVectors * kLanes<T>;

  FloatColumns(const Rows& source, RowList columns, const double* centre)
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

  Index rows_per_block() const { return round_up(kBlockBytes / sizeof(T) / depth_ + 1, 4 * kRows); }

  class Block {
   public:
    Block(const FloatColumns& columns, const Rows& source, RowList rows)
        : columns_(columns),
          count_(round_up(rows.size(), kRows)),
          values_(count_ * columns.depth_),
          norms_(count_) {
      for (Index i = 0; i < count_; ++i)
        norms_[i] = columns.read_row(source, rows, i, &values_[i * columns.depth_]);
    }

    void open(Index first_column) {
      first_column_ = first_column;
      const Index depth = columns_.depth_, next = first_column + kWidth;
      const Index bytes = next < columns_.padded_ ? kWidth * depth * sizeof(T) : 0;
      lookahead_.aim(columns_.panels_.data() + next * depth, bytes, count_ / kRows);
    }

    void tile(Index first_row, bool distances, T* out) {
      constexpr int lanes = kLanes<T>;
      lookahead_.advance();
      const Index depth = columns_.depth_;
      const T* panel = &columns_.panels_[first_column_ * depth];
      const T* rows = &values_[first_row * depth];
      Vec<T> sums[kRows][kTileVectors];
      for (Index start = 0;; start += kStretch) {
        for_each_sum<kRows>([&](int r, int v) { sums[r][v] = Vec<T>{}; });
        const Index end = std::min(depth, start + kStretch);
        for (Index k = start; k < end; ++k, panel += kWidth) {
          for_each_sum<kRows>(
              [&](int r, int v) { sums[r][v] += rows[r * depth + k] * load(panel + v * lanes); });
        }
        if (start) for_each_sum<kRows>([&](int r, int v) { sums[r][v] += load(place(out, r, v)); });
        if (end == depth) break;
        for_each_sum<kRows>([&](int r, int v) { store(place(out, r, v), sums[r][v]); });
      }
      const T *row_norms = &norms_[first_row], *norms = &columns_.norms_[first_column_];
      for_each_sum<kRows>([&](int r, int v) {
        const Vec<T> dot = sums[r][v];
        store(place(out, r, v),
              distances ? squared_distance<T>(dot, row_norms[r], load(norms + v * lanes)) : dot);
      });
    }

   private:
    // A sum that restarts this often loses several times less to rounding than one long sum.
    static constexpr Index kStretch = 64;

    static T* place(T* tile, int r, int v) { return tile + r * kWidth + v * kLanes<T>; }

    const FloatColumns& columns_;
    Index count_, first_column_ = 0;
    Buffer<T> values_, norms_;
    Lookahead lookahead_;
  };

 private:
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
    return T(DenseRows<T>{target, 1, depth}.squared_norm(0));
  }

  Index depth_, padded_;
  std::vector<double> centre_;
  Buffer<T> panels_, norms_;
};

}  // namespace hingemix
