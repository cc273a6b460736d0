// Exact integer products of byte rows, delivered as T.
//
// A panel holds bytes, four to a 32-bit word. It leaves out the words that are zero in all of its
// rows, which on images and indicators is often half of them. A CPU with a byte product multiplies
// those words as they are (`WordBlock`). Any other widens them to pairs of 16 bits (`PairBlock`).
#pragma once

#include "integer_products.hpp"
#include "kernel/tile.hpp"

namespace hingemix {

// Up to this width, products and distances fit an int32.
inline constexpr Index kMaxByteFeatures = 32768;

template <class T>
class ByteColumns {
  static constexpr int kVectors = kHasByteProduct ? kTileVectors : 8;
  class WordBlock;
  class PairBlock;

 public:
  using Value = T;
  using Block = std::conditional_t<kHasByteProduct, WordBlock, PairBlock>;
  static constexpr int kRows = kHasByteProduct ? 6 : 4, kWidth = kVectors * kWordLanes;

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
        corrections_[first + lane] = kByteShift * totals.values;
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

  Index rows_per_block() const { return Block::most_rows(stride_); }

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
      squares = add_byte_products(squares, x, shifted(x));
    }
    return {sum_lanes(values), sum_lanes(squares + kByteShift * values)};
  }

  // Aims at the panel after this one.
  void aim(Lookahead& lookahead, Index panel, Index n_pieces) const {
    const Index next = starts_[panel + 1];
    const Index words = panel + 2 < std::ssize(starts_) ? starts_[panel + 2] - next : 0;
    lookahead.aim(panels_.data() + next * kWidth, words * kWidth * sizeof(Word), n_pieces);
  }

  // Writes a vector of products, or the squared distances that follow from them.
  static HINGEMIX_INLINE void deliver(Words dot, const Word* norms, Word row_norm, bool distances,
                                      T* out) {
    const Words exact = distances ? load(norms) + row_norm - 2 * dot : dot;
    const auto values = __builtin_convertvector((Vec<std::int32_t>)exact, Vec<T, kWordLanes>);
    std::memcpy(out, &values, sizeof values);
  }

  Index stride_, padded_;
  // The corrections make up for the shift of a WordBlock's bytes.
  Buffer<Word> panels_, norms_, corrections_;
  // Panel p holds the words kept_[starts_[p]] to kept_[starts_[p + 1] - 1] of its rows.
  std::vector<std::int32_t> kept_;
  std::vector<Index> starts_;
};

template <class T>
class ByteColumns<T>::WordBlock {
 public:
  static Index most_rows(Index stride) {
    return round_up(kBlockBytes / sizeof(Word) / stride + 1, 4 * kRows);
  }

  WordBlock(const ByteColumns& columns, const Rows& source, RowList rows)
      : columns_(columns),
        count_(round_up(rows.size(), kRows)),
        words_(count_ * columns.stride_),
        norms_(count_) {
    for (Index i = 0; i < count_; ++i) {
      Word* row = &words_[i * columns.stride_];
      norms_[i] = columns.read_row(source, rows, i, row).squares;
      for (Index k = 0; k < columns.stride_; k += kWordLanes)
        store(row + k, shifted(load(row + k)));
    }
  }

  void open(Index first_column) {
    panel_ = first_column / kWidth;
    columns_.aim(lookahead_, panel_, count_ / kRows);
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
      deliver(sums[r][v], norms + v * kWordLanes, row_norms[r], distances,
              out + r * kWidth + v * kWordLanes);
    });
  }

 private:
  const ByteColumns& columns_;
  Index count_, panel_ = 0;
  Buffer<Word> words_, norms_;
  Lookahead lookahead_;
};

// Nothing is widened in the inner loop. A row becomes the list of its pairs that are not zero. A
// panel is widened a slice of features at a time, and all rows meet that slice while it is in the
// first-level cache. One row at a time meets the whole width, so each row skips its own zeros.
template <class T>
class ByteColumns<T>::PairBlock {
  // A widened slice takes at most 25 KB.
  static constexpr Index kMostSliceWords = (25 << 10) / sizeof(Word[2 * kWidth]);

  struct Pair {
    Word values;
    // Where the panel's pairs of the same two features start in the slice.
    std::uint32_t position;
  };

 public:
  // Enough rows to pay for widening the panels, unless their lists would take too much memory.
  static Index most_rows(Index stride) {
    return std::clamp<Index>(4 * kBlockBytes / sizeof(Pair[2]) / stride, 4 * kRows, 384);
  }

  PairBlock(const ByteColumns& columns, const Rows& source, RowList rows)
      : columns_(columns),
        count_(rows.size()),
        n_words_(round_up(source.n_columns(), sizeof(Word)) / sizeof(Word)),
        n_slices_((n_words_ + kMostSliceWords - 1) / kMostSliceWords),
        slice_words_((n_words_ + n_slices_ - 1) / n_slices_),
        pairs_(n_slices_ * count_ * 2 * slice_words_),
        starts_(n_slices_ * (count_ + 1)),
        norms_(count_),
        slice_(2 * slice_words_ * kWidth),
        sums_(n_slices_ > 1 ? count_ * kWidth : 0) {
    for (Index s = 0; s < n_slices_; ++s) *starts(s, 0) = &pairs_[s * count_ * 2 * slice_words_];
    const Buffer<Word> row(columns.stride_), wide(2 * columns.stride_);
    for (Index i = 0; i < count_; ++i) {
      norms_[i] = columns.read_row(source, rows, i, row.data()).squares;
      for (Index k = 0; k < columns.stride_; k += kWordLanes) {
        store(&wide[k], first_pair(load(&row[k])));
        store(&wide[columns.stride_ + k], second_pair(load(&row[k])));
      }
      for (Index s = 0; s < n_slices_; ++s) {
        const Word *first = &wide[s * slice_words_], *second = first + columns.stride_;
        Pair* end = *starts(s, i);
        // Without a branch, which would often be mispredicted.
        const auto append = [&](Word values, std::uint32_t position) {
          *end = {values, position};
          end += values != 0;
        };
        for (Index k = 0, length = slice_length(s); k < length; ++k) {
          append(first[k], 2 * k * kWidth);
          append(second[k], (2 * k + 1) * kWidth);
        }
        // The pairs are taken two at a time.
        if ((end - *starts(s, i)) % 2) *end++ = {};
        *starts(s, i + 1) = end;
      }
    }
  }

  // Adds up all slices but the last, which is left to `tile`.
  void open(Index first_column) {
    panel_ = first_column / kWidth;
    columns_.aim(lookahead_, panel_, (count_ + kRows - 1) / kRows);
    Index at = widen_slice(0, columns_.starts_[panel_]);
    for (Index s = 0; s + 1 < n_slices_; at = widen_slice(++s, at)) {
      for (Index i = 0; i < count_; ++i)
        multiply(s, i, [&](int lane, Words sum) { store(&sums_[i * kWidth + lane], sum); });
    }
  }

  void tile(Index first_row, Measure measure, T* out) {
    const bool distances = measure != Measure::kProduct;
    lookahead_.advance();
    const Word* norms = &columns_.norms_[panel_ * kWidth];
    const Index height = std::min<Index>(kRows, count_ - first_row);
    for (Index i = first_row; i < first_row + height; ++i, out += kWidth) {
      multiply(n_slices_ - 1, i, [&, row_norm = norms_[i]](int lane, Words sum) {
        deliver(sum, norms + lane, row_norm, distances, out + lane);
      });
    }
    std::fill_n(out, (kRows - height) * kWidth, 0);
  }

 private:
  // Neighbours share a pair, because they are often zero together.
  static HINGEMIX_INLINE Words first_pair(Words w) { return (w & 0xFF) | (w << 8 & 0xFF0000); }
  static HINGEMIX_INLINE Words second_pair(Words w) { return first_pair(w >> 16); }

  Index slice_length(Index s) const { return std::min(slice_words_, n_words_ - s * slice_words_); }

  // The lists of one slice lie together, row after row.
  Pair** starts(Index s, Index i) const { return &starts_[s * (count_ + 1) + i]; }

  // Takes the position of the slice's first kept word, and returns that of the next slice's.
  Index widen_slice(Index s, Index at) {
    const Index end = columns_.starts_[panel_ + 1], length = slice_length(s);
    Word* target = slice_.data();
    for (Index k = 0; k < length; ++k, target += 2 * kWidth) {
      const bool is_kept = at < end && columns_.kept_[at] == s * slice_words_ + k;
      const Word* words = columns_.panels_.data() + at * kWidth;
      for (int lane = 0; lane < kWidth; lane += kWordLanes) {
        const Words word = is_kept ? load(words + lane) : Words{};
        store(target + lane, first_pair(word));
        store(target + kWidth + lane, second_pair(word));
      }
      at += is_kept;
    }
    return at;
  }

  // Calls use(first lane, sums) with row i's products up to the end of slice s.
  template <class Use>
  HINGEMIX_INLINE void multiply(Index s, Index i, Use use) const {
    Words sums[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      sums[v] = s ? load(&sums_[i * kWidth + v * kWordLanes]) : Words{};
    for (const Pair *pair = *starts(s, i), *end = *starts(s, i + 1); pair < end; pair += 2) {
      const Word *first = &slice_[pair[0].position], *second = &slice_[pair[1].position];
      // GCC would give each load an indexed address, which Intel's CPUs split off the product.
      asm("" : "+r"(first), "+r"(second));
      const Words a = broadcast(pair[0].values), b = broadcast(pair[1].values);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const Words products = add_pair_products(Words{}, a, load(first + v * kWordLanes));
        sums[v] += add_pair_products(products, b, load(second + v * kWordLanes));
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) use(v * kWordLanes, sums[v]);
  }

  const ByteColumns& columns_;
  Index count_, n_words_, n_slices_, slice_words_, panel_ = 0;
  Buffer<Pair> pairs_;
  Buffer<Pair*> starts_;
  Buffer<Word> norms_, slice_, sums_;
  Lookahead lookahead_;
};

}  // namespace hingemix
