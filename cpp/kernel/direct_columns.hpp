// Products or differences of long dense rows in float64, read from where they are stored.
//
// If one side of a block has few rows, centring and packing the other takes longer than the
// products do. Here a vector holds neighbouring features of one row, so nothing is transposed, and
// distances are direct differences, which need no centre.
#pragma once

#include <vector>

#include "kernel/tile.hpp"

namespace hingemix {

class DirectColumns {
  static constexpr int kStep = kLanes<double>;
  // The sums of this many rows with as many columns stay in registers.
  static constexpr int kSide = kVectorRegisters >= 32 ? 4 : 3;
  // Sums restart after this many features, which keeps them within the bound of packed columns.
  static constexpr Index kStretch = 64 * kStep;

 public:
  using Value = double;
  static constexpr int kRows = kStripRows, kWidth = 24;

  DirectColumns(const Rows& source, RowList columns, const double* /* centre */)
      : source_(source), columns_(columns.begin(), columns.end()) {}

  Index rows_per_block() const { return 4 * kRows; }

  class Block {
   public:
    Block(const DirectColumns& columns, const Rows& source, RowList rows)
        : columns_(columns), source_(source), rows_(rows) {
      require(source.storage.index() == columns.source_.storage.index(), "the storages differ");
    }

    void open(Index first_column) { panel_ = up_to(kWidth, columns_.columns_, first_column); }

    void tile(Index first_row, Measure measure, double* out) {
      const RowList rows = up_to(kRows, rows_, first_row);
      std::fill_n(totals_, kRows * kWidth, Vec<double>{});
      source_.visit([&]<class View>(const View& left) {
        require(!View::kSparse && left.n_columns >= kStep, "the rows must be dense and long");
        if constexpr (!View::kSparse) {
          const View& right = std::get<View>(columns_.source_.storage);
          if (measure == Measure::kProduct)
            return add_terms(left, rows, right, [](auto x, auto z) { return x * z; });
          add_terms(left, rows, right, [](auto x, auto z) { return (x - z) * (x - z); });
        }
      });
      for (Index at = 0; at < kRows * kWidth; ++at) out[at] = sum_lanes(totals_[at]);
    }

   private:
    static RowList up_to(Index most, RowList list, Index first) {
      return list.subspan(first, std::min(most, std::ssize(list) - first));
    }

    template <class Visit>
    static HINGEMIX_INLINE void for_each_pair(Visit visit) {
      HINGEMIX_UNROLL for (int r = 0; r < kSide; ++r) {
        HINGEMIX_UNROLL for (int c = 0; c < kSide; ++c) visit(r, c);
      }
    }

    template <class T, class Term>
    void add_terms(const DenseRows<T>& left, RowList rows, const DenseRows<T>& right, Term term) {
      const Index depth = left.n_columns, whole = depth / kStep * kStep;
      const Index n_rows = rows.size(), n_columns = panel_.size();
      // The last vector ends with the row, and so repeats some features.
      Vec<std::int64_t> is_new{};
      for (int lane = 0; lane < kStep; ++lane) is_new[lane] = -(depth - kStep + lane >= whole);
      for (Index start = 0; start < whole; start += kStretch) {
        const Index end = std::min(whole, start + kStretch);
        for (Index i = 0; i < n_rows; i += kSide) {
          for (Index j = 0; j < n_columns; j += kSide) {
            const T *x[kSide], *z[kSide];
            HINGEMIX_UNROLL for (int r = 0; r < kSide; ++r) {
              x[r] = left.row(rows[std::min(i + r, n_rows - 1)]);
              z[r] = right.row(panel_[std::min(j + r, n_columns - 1)]);
            }
            const auto terms = [&](int r, int c, Index k) {
              return term(load_as<double>(x[r] + k), load_as<double>(z[c] + k));
            };
            Vec<double> sums[kSide][kSide] = {};
            for (Index k = start; k < end; k += kStep)
              for_each_pair([&](int r, int c) { sums[r][c] += terms(r, c, k); });
            if (end == whole && whole < depth) {
              for_each_pair([&](int r, int c) {
                sums[r][c] += is_new ? terms(r, c, depth - kStep) : Vec<double>{};
              });
            }
            for_each_pair([&](int r, int c) { totals_[(i + r) * kWidth + j + c] += sums[r][c]; });
          }
        }
      }
    }

    const DirectColumns& columns_;
    const Rows& source_;
    RowList rows_, panel_;
    Vec<double> totals_[kRows * kWidth];
  };

 private:
  // The caller keeps it alive.
  const Rows& source_;
  std::vector<Index> columns_;
};

}  // namespace hingemix
