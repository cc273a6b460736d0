// Products of sparse rows in T, at a cost that follows their non-zeros.
//
// The open panel is spread into a table with one line of kWidth values for each feature that it
// uses. A row's product with the whole panel is then one line for each of the row's non-zeros.
#pragma once

#include "kernel/tile.hpp"

namespace hingemix {

template <class T>
class SparseColumns {
  struct Entry {
    std::int32_t feature;
    T value;
  };

  // The listed rows, followed by empty ones up to `padded`.
  struct Copy {
    Buffer<Entry> entries;
    std::vector<Index> starts;
    std::vector<T> norms;

    Copy(const Rows& source, RowList rows, Index padded) : starts(padded + 1), norms(padded) {
      source.visit([&](const auto& view) {
        Index count = 0;
        for (const Index row : rows) view.for_each(row, [&](Index, double x) { count += x != 0; });
        entries = Buffer<Entry>(count);
        // The caller's array may change between the two passes.
        Entry *next = entries.data(), *end = next + count;
        for (Index i = 0; i < std::ssize(rows); ++i) {
          double norm = 0;
          view.for_each(rows[i], [&](Index k, double x) {
            if (x != 0 && next < end) *next++ = {std::int32_t(k), T(x)};
            norm += x * x;
          });
          starts[i + 1] = next - entries.data();
          norms[i] = T(norm);
        }
        std::fill(starts.begin() + rows.size(), starts.end(), next - entries.data());
      });
    }

    std::span<const Entry> row(Index i) const {
      return {entries.data() + starts[i], entries.data() + starts[i + 1]};
    }
  };

 public:
  using Value = T;
  static constexpr int kRows = 6, kVectors = 4, kWidth = kVectors * kLanes<T>;

  SparseColumns(const Rows& source, RowList columns, const double* /*centre*/)
      : n_features_(source.n_columns()), copy_(source, columns, round_up(columns.size(), kWidth)) {
    for (Index first = 0; first < std::ssize(copy_.norms); first += kWidth)
      most_lines_ = std::max(most_lines_, copy_.starts[first + kWidth] - copy_.starts[first]);
    most_lines_ = std::min(most_lines_, n_features_) + 1;
  }

  Index rows_per_block() const { return 512 * kRows; }

  class Block {
   public:
    Block(const SparseColumns& columns, const Rows& source, RowList rows)
        : panels_(columns.copy_),
          rows_(source, rows, round_up(rows.size(), kRows)),
          line_of_(columns.n_features_, 0),
          table_(columns.most_lines_ * kWidth) {
      // Line 0 stays zero, for the features that the panel lacks.
      std::fill_n(table_.data(), kWidth, T(0));
    }

    void open(Index first_column) {
      for (const std::int32_t feature : features_) line_of_[feature] = 0;
      features_.clear();
      first_column_ = first_column;
      for (int lane = 0; lane < kWidth; ++lane) {
        for (const auto [feature, value] : panels_.row(first_column + lane)) {
          std::int32_t& line = line_of_[feature];
          if (line == 0) {
            features_.push_back(feature);
            line = std::int32_t(features_.size());
            for (int v = 0; v < kVectors; ++v) store(line_start(line) + v * kLanes<T>, Vec<T>{});
          }
          line_start(line)[lane] = value;
        }
      }
    }

    void tile(Index first_row, Measure measure, T* out) {
      if (measure == Measure::kDistanceByDifferences) return tile_of_differences(first_row, out);
      const bool distances = measure == Measure::kDistanceByProducts;
      constexpr int lanes = kLanes<T>;
      const T* norms = &panels_.norms[first_column_];
      for (Index i = first_row; i < first_row + kRows; ++i, out += kWidth) {
        Vec<T> sums[kVectors] = {};
        for (const auto [feature, value] : rows_.row(i)) {
          const T* line = line_start(line_of_[feature]);
          for (int v = 0; v < kVectors; ++v) sums[v] += value * load(line + v * lanes);
        }
        for (int v = 0; v < kVectors; ++v) {
          const Vec<T> dot = sums[v];
          store(
              out + v * lanes,
              distances ? squared_distance<T>(dot, rows_.norms[i], load(norms + v * lanes)) : dot);
        }
      }
    }

   private:
    // This costs a line for each feature of the panel, and not only for those of the row.
    void tile_of_differences(Index first_row, T* out) {
      constexpr int lanes = kLanes<T>;
      for (Index i = first_row; i < first_row + kRows; ++i, out += kWidth) {
        row_by_line_.assign(features_.size() + 1, T(0));
        T outside_panel = 0;
        for (const auto [feature, value] : rows_.row(i)) {
          row_by_line_[line_of_[feature]] = value;
          if (line_of_[feature] == 0) outside_panel += value * value;
        }
        Vec<T> sums[kVectors] = {};
        for (Index line = 1; line < std::ssize(row_by_line_); ++line) {
          for (int v = 0; v < kVectors; ++v) {
            const Vec<T> difference = row_by_line_[line] - load(line_start(line) + v * lanes);
            sums[v] += difference * difference;
          }
        }
        for (int v = 0; v < kVectors; ++v) store(out + v * lanes, sums[v] + outside_panel);
      }
    }

    T* line_start(Index line) const { return &table_[line * kWidth]; }

    const Copy& panels_;
    Copy rows_;
    std::vector<std::int32_t> line_of_, features_;
    std::vector<T> row_by_line_;
    Buffer<T> table_;
    Index first_column_ = 0;
  };

 private:
  Index n_features_, most_lines_ = 0;
  Copy copy_;
};

}  // namespace hingemix
