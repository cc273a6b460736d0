// The Gram matrix of dense byte rows, exactly, by integer products. The baseline level does not
// define it, and uses the BLAS.
#include <algorithm>

#include "buffer.hpp"
#include "integer_products.hpp"
#include "linear/selection.hpp"

#if defined(__AVX2__) || defined(__ARM_FEATURE_DOTPROD)
namespace hingemix::linear {
namespace {

// A word holds one column of a group of rows: four bytes, or two that are widened already.
constexpr Index kGroupRows = kHasByteProduct ? 4 : 2;
constexpr Index kTileRows = kVectorBytes == 64 ? 8 : 4, kTileVectors = kHasByteProduct ? 3 : 2;
constexpr Index kPanelWidth = kTileVectors * kWordLanes;
// A panel stays in the first-level cache, and sums stay far below 2^31.
constexpr Index kBlockRows = 512, kGroups = kBlockRows / kGroupRows;

// One byte to a word. Lanes from `count` on are zero.
HINGEMIX_INLINE Words load_bytes(const std::uint8_t* bytes, Index count) {
#if defined(__AVX512BW__)
  const __mmask16 inside = (1 << std::min<Index>(kWordLanes, count)) - 1;
  return (Words)_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(inside, bytes));
#else
#if defined(__AVX2__)
  if (count >= kWordLanes) return (Words)_mm256_cvtepu8_epi32(_mm_loadu_si64(bytes));
#endif
  if (count >= kWordLanes) return load_as<Word>(bytes);
  Words words{};
  for (Index lane = 0; lane < count; ++lane) words[lane] = bytes[lane];
  return words;
#endif
}

// Panels of kPanelWidth columns lie one after the other.
struct Packed {
  Index n_groups = 0;
  Buffer<Word> words;
  std::vector<Word> column_sums;

  explicit Packed(Index width)
      : words((width + kPanelWidth) * kGroups), column_sums(width + kPanelWidth) {
    std::fill_n(words.data(), (width + kPanelWidth) * kGroups, 0);
  }

  Word* at(Index group, Index column) {
    return &words[(column / kPanelWidth * n_groups + group) * kPanelWidth + column % kPanelWidth];
  }

  void fill(const DenseRows<std::uint8_t>& view, const Index* rows, Index count) {
    n_groups = (count + kGroupRows - 1) / kGroupRows;
    std::fill(column_sums.begin(), column_sums.end(), 0);
    for (Index group = 0; group < n_groups; ++group) {
      for (Index column = 0; column < view.n_columns; column += kWordLanes) {
        Words word{}, sums = load(&column_sums[column]);
        for (Index k = 0; k < std::min(kGroupRows, count - kGroupRows * group); ++k) {
          const Words wide =
              load_bytes(view.row(rows[kGroupRows * group + k]) + column, view.n_columns - column);
          word |= wide << int(32 / kGroupRows * k);
          sums += wide;
        }
        store(at(group, column), word);
        store(&column_sums[column], sums);
      }
    }
  }
};

// The column sums make up for the shift of one side.
void add_tile(Packed& packed, Index row, Index column, Index width, double factor, double* out,
              Index stride) {
  Words sums[kTileRows][kTileVectors] = {};
  const Word *left = packed.at(0, row), *right = packed.at(0, column);
  for (Index group = 0; group < packed.n_groups; ++group) {
    Words others[kTileVectors];
    for (Index v = 0; v < kTileVectors; ++v) others[v] = shifted(load(right + v * kWordLanes));
#pragma GCC unroll 8
    for (Index r = 0; r < kTileRows; ++r) {
      const Words word = broadcast(left[r]);
      for (Index v = 0; v < kTileVectors; ++v) {
        sums[r][v] = kHasByteProduct ? add_byte_products(sums[r][v], word, others[v])
                                     : add_pair_products(sums[r][v], word, others[v]);
      }
    }
    left += kPanelWidth;
    right += kPanelWidth;
  }
  Word tile[kTileRows][kPanelWidth];
#pragma GCC unroll 8
  for (Index r = 0; r < kTileRows; ++r) {
    for (Index v = 0; v < kTileVectors; ++v) store(&tile[r][v * kWordLanes], sums[r][v]);
  }
  for (Index r = 0; r < std::min(kTileRows, width - row); ++r) {
    double* target = out + (row + r) * stride + column;
    const Word correction = kByteShift * packed.column_sums[row + r];
    for (Index c = 0; c < std::min(kPanelWidth, width - column); ++c)
      target[c] += factor * std::int32_t(tile[r][c] + correction);
  }
}

// Adds factor * sum of x x' to the upper triangle of out's leading block, and overwrites the lower.
// Only panels number `part`, `part + n_parts`, ... of the columns are written.
void add_byte_gram(const Rows& rows, Selection selection, double factor, Matrix<double> out,
                   Index n_parts, Index part) {
  const auto* view = std::get_if<DenseRows<std::uint8_t>>(&rows.storage);
  require(view != nullptr, "the rows must be dense bytes");
  require_selection(rows, selection);
  const Index width = view->n_columns, count = selection.size();
  require(Index(std::min(out.shape(0), out.shape(1))) >= width, "shapes differ");
  require(part >= 0 && part < n_parts && n_parts <= 1 << 20, "the part is out of range");
  Packed packed(width);
  for (Index start = 0; start < count; start += kBlockRows) {
    packed.fill(*view, selection.data() + start, std::min(kBlockRows, count - start));
    for (Index column = part * kPanelWidth; column < width; column += n_parts * kPanelWidth) {
      for (Index row = 0; row < std::min(width, column + kPanelWidth); row += kTileRows)
        add_tile(packed, row, column, width, factor, out.data(), out.shape(1));
    }
  }
}

const Bindings bindings([](nb::module_& module) {
  const auto any = nb::arg();
  const auto exact = nb::arg().noconvert();
  module.def("linear_add_byte_gram", &add_byte_gram, any, exact, any, exact, any, any,
             ReleaseGil());
});

}  // namespace
}  // namespace hingemix::linear
#endif
