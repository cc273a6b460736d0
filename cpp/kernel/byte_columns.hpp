// Exact integer products of byte rows, delivered as T.
//
// The instruction multiplies unsigned by signed bytes, four to a 32-bit word. So a block holds
// x - 128, and 128 times each column's sum is added back. A panel leaves out the words that are
// zero in all of its rows, which on images and indicators is often half of them.
#pragma once

#include "kernel/tile.hpp"

namespace hingemix {

// Unsigned, because partial sums may wrap; the results fit an int32 up to kMaxByteFeatures.
using Word = std::uint32_t;
using Words = Vec<Word>;
inline constexpr Index kMaxByteFeatures = 32768;

HINGEMIX_INLINE Words add_byte_products(Words sums, Words unsigned_bytes, Words signed_bytes) {
#if defined(__AVX512VNNI__)
  // GCC 12 copies the sums on every use of the intrinsic.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
  return sums;
#else
  using Halves = Vec<std::int16_t>;
  using UnsignedHalves = Vec<std::uint16_t>;
  const auto add_pairs = [](Halves a, Halves b) {
#if defined(__AVX2__)
    return (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
    return (Words)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    using Signed = Vec<std::int32_t>;
    const Words products = (Words)(a * b);
    return (Words)(((Signed)(products << 16) >> 16) + ((Signed)products >> 16));
#endif
  };
  const UnsignedHalves a = (UnsignedHalves)unsigned_bytes, b = (UnsignedHalves)signed_bytes;
  return sums + add_pairs((Halves)(a & 0xFF), (Halves)(b << 8) >> 8) +
         add_pairs((Halves)(a >> 8), (Halves)b >> 8);
#endif
}

template <class T>
class ByteColumns {
  static constexpr int kWordLanes = kLanes<Word>;
  static constexpr Word kMinus128 = 0x80808080;

 public:
  using Value = T;
  static constexpr int kRows = kVectorBytes == 64 ? 6 : 4, kWidth = kTileVectors * kWordLanes;

  ByteColumns(const Rows& source, RowList columns, const double* /*centre*/)
      : stride_(round_up(source.n_columns(), kVectorBytes) / sizeof(Word)),
        padded_(round_up(columns.size(), kWidth)),
        panels_(padded_ * round_up(source.n_columns(), sizeof(Word)) / sizeof(Word)),
        norms_(padded_),
        corrections_(padded_),
        starts_{0} {
    require(source.n_columns() <= kMaxByteFeatures, "too many features for integer products");
    const Buffer<Word> rows(kWidth * stride_), seen(stride_);
    for (Index first = 0; first < padded_; first += kWidth) {
      std::fill_n(seen.data(), stride_, 0);
      for (int lane = 0; lane < kWidth; ++lane) {
        Word* row = &rows[lane * stride_];
        const Totals totals = read_row(source, columns, first + lane, row);
        norms_[first + lane] = totals.squares;
        corrections_[first + lane] = 128 * totals.values;
        for (Index k = 0; k < stride_; k += kWordLanes)
          store(&seen[k], load(&seen[k]) | load(row + k));
      }
      for (Index k = 0; k < stride_; ++k) {
        if (!seen[k]) continue;
        Word* target = &panels_[kept_.size() * kWidth];
        for (int lane = 0; lane < kWidth; ++lane) target[lane] = rows[lane * stride_ + k];
        kept_.push_back(std::int32_t(k));
      }
      starts_.push_back(kept_.size());
    }
  }

  Index rows_per_block() const {
    return round_up(kBlockBytes / sizeof(Word) / stride_ + 1, 4 * kRows);
  }

  class Block {
   public:
    Block(const ByteColumns& columns, const Rows& source, RowList rows)
        : columns_(columns),
          count_(round_up(rows.size(), kRows)),
          words_(count_ * columns.stride_),
          norms_(count_) {
      for (Index i = 0; i < count_; ++i) {
        Word* row = &words_[i * columns.stride_];
        norms_[i] = columns.read_row(source, rows, i, row).squares;
        for (Index k = 0; k < columns.stride_; k += kWordLanes)
          store(row + k, load(row + k) ^ kMinus128);
      }
    }

    void open(Index first_column) {
      panel_ = first_column / kWidth;
      const auto& starts = columns_.starts_;
      const Index next = starts[panel_ + 1];
      const Index words = panel_ + 2 < std::ssize(starts) ? starts[panel_ + 2] - next : 0;
      lookahead_.aim(columns_.panels_.data() + next * kWidth, words * kWidth * sizeof(Word),
                     count_ / kRows);
    }

    void tile(Index first_row, Measure measure, T* out) {
      const bool distances = measure != Measure::kProduct;
      lookahead_.advance();
      const Index stride = columns_.stride_, end = columns_.starts_[panel_ + 1];
      const Word *rows = &words_[first_row * stride], *panels = columns_.panels_.data();
      const std::int32_t* kept = columns_.kept_.data();
      const Word* corrections = &columns_.corrections_[panel_ * kWidth];
      Words sums[kRows][kTileVectors];
      for_each_sum<kRows>([&](int r, int v) { sums[r][v] = load(corrections + v * kWordLanes); });
      for (Index at = columns_.starts_[panel_]; at < end; ++at) {
        const Word *panel = panels + at * kWidth, *words = rows + kept[at];
        for_each_sum<kRows>([&](int r, int v) {
          sums[r][v] = add_byte_products(sums[r][v], load(panel + v * kWordLanes),
                                         broadcast(words[r * stride]));
        });
      }
      const Word *row_norms = &norms_[first_row], *norms = &columns_.norms_[panel_ * kWidth];
      for_each_sum<kRows>([&](int r, int v) {
        const Words dot = sums[r][v];
        const Words exact = distances ? load(norms + v * kWordLanes) + row_norms[r] - 2 * dot : dot;
        const auto values = __builtin_convertvector((Vec<std::int32_t>)exact, Vec<T, kWordLanes>);
        std::memcpy(out + r * kWidth + v * kWordLanes, &values, sizeof values);
      });
    }

   private:
    const ByteColumns& columns_;
    Index count_, panel_ = 0;
    Buffer<Word> words_, norms_;
    Lookahead lookahead_;
  };

 private:
  struct Totals {
    Word values, squares;
  };

  // Writes the row padded with zeros, or only zeros past the end of the list.
  Totals read_row(const Rows& source, RowList rows, Index position, Word* target) const {
    std::fill_n(target, stride_, 0);
    if (position >= std::ssize(rows)) return {0, 0};
    auto* bytes = reinterpret_cast<std::uint8_t*>(target);
    if (const auto* dense = std::get_if<DenseRows<std::uint8_t>>(&source.storage)) {
      if (position + 4 < std::ssize(rows)) dense->prefetch(rows[position + 4]);
      std::memcpy(bytes, dense->row(rows[position]), dense->n_columns);
    } else {
      std::get<SparseRows<std::uint8_t>>(source.storage)
          .for_each(rows[position], [=](Index k, std::uint8_t x) { bytes[k] = x; });
    }
    Words values{}, squares{};
    for (Index k = 0; k < stride_; k += kWordLanes) {
      const Words x = load(target + k);
      values = add_byte_products(values, x, broadcast<Word>(0x01010101));
      squares = add_byte_products(squares, x, x ^ kMinus128);
    }
    return {sum_lanes(values), sum_lanes(squares + 128 * values)};
  }

  Index stride_, padded_;
  Buffer<Word> panels_, norms_, corrections_;
  // Panel p holds the words kept_[starts_[p]] to kept_[starts_[p + 1] - 1] of its rows.
  std::vector<std::int32_t> kept_;
  std::vector<Index> starts_;
};

}  // namespace hingemix
