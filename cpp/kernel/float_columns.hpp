// Dense products in T, of rows from which a common centre has been taken.
#pragma once

#include "kernel/tile.hpp"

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
    // A vector's worth of rows at a time, so that the transposition writes whole vectors.
    constexpr int lanes = kLanes<T>;
    const Buffer<T> rows(lanes * depth_);
    for (Index first = 0; first < padded_; first += lanes) {
      for (int lane = 0; lane < lanes; ++lane)
        norms_[first + lane] = read_row(source, columns, first + lane, &rows[lane * depth_]);
      T* target = &panels_[first / kWidth * kWidth * depth_ + first % kWidth];
      for (Index k = 0; k < depth_; ++k) {
        for (int lane = 0; lane < lanes; ++lane)
          target[k * kWidth + lane] = rows[lane * depth_ + k];
      }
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
      Vec<T> sums[kRows][kTileVectors] = {};
      for (Index k = 0; k < depth; ++k, panel += kWidth) {
#pragma GCC unroll 8
        for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
          for (int v = 0; v < kTileVectors; ++v)
            sums[r][v] += rows[r * depth + k] * load(panel + v * lanes);
        }
      }
      const T *row_norms = &norms_[first_row], *norms = &columns_.norms_[first_column_];
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
        for (int v = 0; v < kTileVectors; ++v) {
          const Vec<T> dot = sums[r][v];
          store(out + r * kWidth + v * lanes,
                distances ? squared_distance<T>(dot, row_norms[r], load(norms + v * lanes)) : dot);
        }
      }
    }

   private:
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
