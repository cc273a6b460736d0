// Dense squared distances with two multiplications for every three features.
//
// Two features share one multiplication (Winograd, "A new algorithm for inner product", 1968):
//
//   (x1 - z2)(z1 - x2) = x1 z1 + x2 z2 - x1 x2 - z1 z2.
//
// The last two terms cancel in |x|^2 + |z|^2 - 2 x.z, if the norms are taken in the same way. The
// two subtractions make this quicker only on a CPU whose adders work beside its multipliers. Each
// third feature is multiplied as usual, so that both are equally busy.
#pragma once

#include "kernel/float_panels.hpp"

namespace hingemix {

template <class T>
class PairedColumns : public FloatPanels<T, PairedColumns<T>> {
  using Panels = FloatPanels<T, PairedColumns>;

 public:
  using Panels::kWidth, Panels::Panels;
  // Fewer rows than usual leave registers for two features at once.
  static constexpr int kRows = 4;
  static constexpr Index kStretch = 96;

  static double norm_of_stretch(const T* x, Index size) {
    T terms[kStretch];
    const Index n_pairs = size / 3, n_rest = size % 3;
    for (Index i = 0; i < n_pairs; ++i)
      terms[2 * i] = x[3 * i] - x[3 * i + 1], terms[2 * i + 1] = x[3 * i + 2];
    for (Index i = 0; i < n_rest; ++i) terms[2 * n_pairs + i] = x[3 * n_pairs + i];
    return DenseRows<T>{terms, 1, 2 * n_pairs + n_rest}.squared_norm(0);
  }

  class Block {
   public:
    Block(const PairedColumns& columns, const Rows& source, RowList rows)
        : columns_(columns),
          count_(round_up(rows.size(), kRows)),
          values_(count_ * columns.depth_),
          norms_(count_) {
      const Index depth = columns.depth_;
      const Buffer<T> apart(kRows * depth);
      for (Index top = 0; top < count_; top += kRows) {
        for (int r = 0; r < kRows; ++r)
          norms_[top + r] = columns.read_row(source, rows, top + r, &apart[r * depth]);
        T* together = &values_[top * depth];
        for (Index k = 0; k < depth; ++k) {
          for (int r = 0; r < kRows; ++r) together[k * kRows + r] = apart[r * depth + k];
        }
      }
    }

    const T* norms() const { return norms_.data(); }

    void open(Index first_column) {
      first_column_ = first_column;
      lookahead_ = columns_.next_panel(first_column, count_ / kRows);
    }

    // A "product" is the sum that gives the distance with these norms.
    void tile(Index first_row, Measure measure, T* out) {
      constexpr int lanes = kLanes<T>;
      lookahead_.advance();
      const T* rows = &values_[first_row * columns_.depth_];
      const T* panel = &columns_.panels_[first_column_ * columns_.depth_];
      const auto x = [=](Index k, int r) { return rows[k * kRows + r]; };
      const auto z = [=](Index k, int v) { return load(panel + k * kWidth + v * lanes); };
      Vec<T> sums[kRows][kTileVectors];
      const auto add_single = [&](Index k) {
        for_each_sum<kRows>([&](int r, int v) { sums[r][v] += x(k, r) * z(k, v); });
      };
      columns_.add_up(sums, out, [&](Index k, Index end) {
        for (; k + 3 <= end; k += 3) {
          for_each_sum<kRows>([&](int r, int v) {
            sums[r][v] += (x(k, r) - z(k + 1, v)) * (z(k, v) - x(k + 1, r));
          });
          add_single(k + 2);
        }
        for (; k < end; ++k) add_single(k);
      });
      if (measure == Measure::kProduct) {
        return for_each_sum<kRows>(
            [&](int r, int v) { store(out + r * kWidth + v * lanes, sums[r][v]); });
      }
      const T *row_norms = &norms_[first_row], *norms = &columns_.norms_[first_column_];
      for_each_sum<kRows>([&](int r, int v) {
        store(out + r * kWidth + v * lanes,
              squared_distance<T>(sums[r][v], row_norms[r], load(norms + v * lanes)));
      });
    }

   private:
    const PairedColumns& columns_;
    Index count_, first_column_ = 0;
    // Tile by tile, and in a tile feature by feature.
    Buffer<T> values_, norms_;
    Lookahead lookahead_;
  };
};

}  // namespace hingemix
