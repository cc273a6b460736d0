// Dense products or differences in T, of rows from which a common centre has been taken.
//
// Products skip the features in which all rows of a tile equal the centre, as most one-hot columns
// do. Those terms are zero, so no value changes, even in its last bit.
#pragma once

#include "kernel/float_panels.hpp"

namespace hingemix {

template <class T>
class FloatColumns : public FloatPanels<T, FloatColumns<T>> {
  using Panels = FloatPanels<T, FloatColumns>;
  using Panels::depth_, Panels::padded_, Panels::panels_, Panels::norms_;

  // The features in which some of a few rows is not zero, and the rows' values there.
  struct NonZeros {
    // In order, and followed by the number of all features. Null if too few are left out.
    const Index* features = nullptr;
    // For each of those features, the value of each row.
    const T* values = nullptr;
  };

 public:
  using Panels::kWidth, Panels::Panels;
  static constexpr int kRows = 6;
  static constexpr Index kStretch = 64, kFewestToSkip = 8;

  static double norm_of_stretch(const T* x, Index size) {
    return DenseRows<T>{x, 1, size}.squared_norm(0);
  }

  // The number of values that `line` writes.
  Index padded() const { return padded_; }

  // Scratch space for `line`.
  struct Line {
    explicit Line(Index depth) : row(depth), values(depth), features(depth + 1) {}
    Buffer<T> row, values;
    Buffer<Index> features;
  };

  // Measures one of the columns against all, rounding exactly as tiles do.
  void line(Index column, Measure measure, const Line& scratch, T* out) const {
    // Several panels at once give the sums enough independent work.
    constexpr int panels = 8 / kTileVectors;
    const T* own = &panels_[column / kWidth * kWidth * depth_ + column % kWidth];
    T* row = scratch.row.data();
    for (Index k = 0; k < depth_; ++k) row[k] = own[k * kWidth];
    const NonZeros listed = list_non_zeros<1>(row, scratch.features.data(), scratch.values.data());
    Index first = 0;
    for (; first + panels * kWidth <= padded_; first += panels * kWidth)
      compute<1, panels>(row, listed, &norms_[column], first, measure, out + first);
    for (; first < padded_; first += kWidth)
      compute<1, 1>(row, listed, &norms_[column], first, measure, out + first);
  }

  class Block {
   public:
    Block(const FloatColumns& columns, const Rows& source, RowList rows)
        : columns_(columns),
          count_(round_up(rows.size(), kRows)),
          values_(count_ * columns.depth_),
          norms_(count_),
          listed_values_(count_ * columns.depth_),
          listed_features_(count_ / kRows * (columns.depth_ + 1)) {
      const Index depth = columns.depth_;
      Index* features = listed_features_.data();
      T* values = listed_values_.data();
      for (Index top = 0; top < count_; top += kRows) {
        for (Index i = top; i < top + kRows; ++i)
          norms_[i] = columns.read_row(source, rows, i, &values_[i * depth]);
        listed_.push_back(
            columns.template list_non_zeros<kRows>(&values_[top * depth], features, values));
        if (!listed_.back().features) continue;
        while (*features++ < depth) values += kRows;
      }
    }

    const T* norms() const { return norms_.data(); }

    void open(Index first_column) {
      first_column_ = first_column;
      const Index n_stretches = (columns_.depth_ - 1) / kStretch + 1;
      lookahead_ = columns_.next_panel(first_column, count_ / kRows * n_stretches);
    }

    void tile(Index first_row, Measure measure, T* out) {
      const T* rows = &values_[first_row * columns_.depth_];
      columns_.template compute<kRows, 1>(rows, listed_[first_row / kRows], &norms_[first_row],
                                          first_column_, measure, out, &lookahead_);
    }

   private:
    const FloatColumns& columns_;
    Index count_, first_column_ = 0;
    Buffer<T> values_, norms_, listed_values_;
    Buffer<Index> listed_features_;
    std::vector<NonZeros> listed_;
    Lookahead lookahead_;
  };

 private:
  // Writes the lists to `features` and `values`, if that leaves out enough features to pay.
  template <int kHeight>
  NonZeros list_non_zeros(const T* rows, Index* features, T* __restrict values) const {
    const Index depth = depth_;
    // Until the values are listed, their memory holds a sum of sizes for each feature.
    T* sizes = values;
    IntLike<T> n_used = 0;
    for (Index k = 0; k < depth; ++k) {
      T size = 0;
      HINGEMIX_UNROLL for (int r = 0; r < kHeight; ++r) size += std::abs(rows[r * depth + k]);
      sizes[k] = size, n_used += size != 0;
    }
    if (depth - n_used < std::min(depth / 4.0, kFewestToSkip + depth / 32.0)) return {};
    Index count = 0;
    for (Index k = 0; k < depth; ++k) features[count] = k, count += sizes[k] != 0;
    features[count] = depth;
    for (Index i = 0; i < count; ++i) {
      for (int r = 0; r < kHeight; ++r) values[i * kHeight + r] = rows[r * depth + features[i]];
    }
    return {features, values};
  }

  // Measures kHeight rows against kPanels panels. One of the two numbers is 1, so `out` has a run
  // of kWidth values for each row or for each panel. `lookahead` advances with each stretch, since
  // many requests at once would stall the products.
  template <int kHeight, int kPanels>
  HINGEMIX_INLINE void compute(const T* rows, NonZeros listed, const T* row_norms,
                               Index first_column, Measure measure, T* out,
                               Lookahead* lookahead = nullptr) const {
    constexpr int lanes = kLanes<T>, count = kHeight * kPanels;
    const Index depth = depth_;
    const auto row_of = [](int r) { return kPanels == 1 ? r : 0; };
    const auto panel_of = [](int r) { return kPanels == 1 ? 0 : r; };
    const auto place = [=](int r, int v) { return out + r * kWidth + v * lanes; };
    Vec<T> sums[count][kTileVectors];
    const T* panel = &panels_[first_column * depth];
    // Adds the terms of feature k. Row r has the value x[r * stride] there.
    const auto add_feature = [&](Index k, const T* x, Index stride,
                                 auto term) __attribute__((always_inline)) {
      for_each_sum<count>([&](int r, int v) {
        const Vec<T> z = load(panel + (panel_of(r) * depth + k) * kWidth + v * lanes);
        sums[r][v] += term(x[row_of(r) * stride], z);
      });
    };
    const auto add_all = [&](auto term) __attribute__((always_inline)) {
      this->add_up(sums, out, [&](Index start, Index end) __attribute__((always_inline)) {
        if (lookahead) lookahead->advance();
        for (Index k = start; k < end; ++k) add_feature(k, rows + k, depth, term);
      });
    };
    if (measure == Measure::kDistanceByDifferences) {
      add_all([](T x, Vec<T> z) { return (x - z) * (x - z); });
      return for_each_sum<count>([&](int r, int v) { store(place(r, v), sums[r][v]); });
    }
    const auto product = [](T x, Vec<T> z) { return x * z; };
    if (listed.features) {
      this->add_up(sums, out, [&](Index, Index end) __attribute__((always_inline)) {
        if (lookahead) lookahead->advance();
        for (; *listed.features < end; listed.values += kHeight)
          add_feature(*listed.features++, listed.values, 1, product);
      });
    } else {
      add_all(product);
    }
    if (measure == Measure::kProduct)
      return for_each_sum<count>([&](int r, int v) { store(place(r, v), sums[r][v]); });
    const T* norms = &norms_[first_column];
    for_each_sum<count>([&](int r, int v) {
      const Vec<T> column_norms = load(norms + panel_of(r) * kWidth + v * lanes);
      store(place(r, v), squared_distance<T>(sums[r][v], row_norms[row_of(r)], column_norms));
    });
  }
};

}  // namespace hingemix
