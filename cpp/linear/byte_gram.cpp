// The Gram matrix of dense byte rows, exactly, where the CPU multiplies and adds four bytes at
// once. Other levels do not define it, and use the BLAS.
#include <algorithm>

#include "linear/selection.hpp"

#if defined(__AVX512VNNI__)
namespace hingemix::linear {
namespace {

using Words = Vec<std::int32_t>;
constexpr Index kWords = kLanes<std::int32_t>;
constexpr Index kTileRows = 8, kTileVectors = 3, kPanelWidth = kTileVectors * kWords;
// A panel stays in the first-level cache, and sums stay far below 2^31.
constexpr Index kGroups = 128, kBlockRows = 4 * kGroups;

// A word holds one column of four rows. Panels of kPanelWidth columns lie one after the other.
struct Packed {
  Index n_groups = 0;
  std::vector<std::uint32_t> words;
  std::vector<std::int32_t> column_sums;

  explicit Packed(Index width)
      : words((width + kPanelWidth) * kGroups), column_sums(width + kPanelWidth) {}

  std::uint32_t* at(Index group, Index column) {
    return &words[(column / kPanelWidth * n_groups + group) * kPanelWidth + column % kPanelWidth];
  }

  void fill(const DenseRows<std::uint8_t>& view, const Index* rows, Index count) {
    n_groups = (count + 3) / 4;
    std::fill(column_sums.begin(), column_sums.end(), 0);
    for (Index group = 0; group < n_groups; ++group) {
      for (Index column = 0; column < view.n_columns; column += kWords) {
        const __mmask16 inside = (1 << std::min(kWords, view.n_columns - column)) - 1;
        Words word{}, sums = load(&column_sums[column]);
        for (Index k = 0; k < std::min<Index>(4, count - 4 * group); ++k) {
          const __m128i bytes =
              _mm_maskz_loadu_epi8(inside, view.row(rows[4 * group + k]) + column);
          const __m512i wide = _mm512_cvtepu8_epi32(bytes);
          word |= (Words)_mm512_slli_epi32(wide, 8 * k);
          sums += (Words)wide;
        }
        std::memcpy(at(group, column), &word, sizeof word);
        store(&column_sums[column], sums);
      }
    }
  }
};

// The instruction takes one side as signed, so that side is lowered by 128 and the column sums
// correct it.
void add_tile(Packed& packed, Index row, Index column, Index width, double factor, double* out,
              Index stride) {
  __m512i sums[kTileRows][kTileVectors] = {};
  const std::uint32_t *left = packed.at(0, row), *right = packed.at(0, column);
  for (Index group = 0; group < packed.n_groups; ++group) {
    __m512i lowered[kTileVectors];
    for (Index v = 0; v < kTileVectors; ++v)
      lowered[v] = _mm512_loadu_si512(right + v * kWords) ^ _mm512_set1_epi8(-128);
#pragma GCC unroll 8
    for (Index r = 0; r < kTileRows; ++r) {
      const __m512i word = _mm512_set1_epi32(left[r]);
      // GCC copies every sum to another register and back if this is the intrinsic.
      for (Index v = 0; v < kTileVectors; ++v)
        asm("vpdpbusd %2, %1, %0" : "+v"(sums[r][v]) : "v"(word), "v"(lowered[v]));
    }
    left += kPanelWidth;
    right += kPanelWidth;
  }
  std::int32_t tile[kTileRows][kPanelWidth];
#pragma GCC unroll 8
  for (Index r = 0; r < kTileRows; ++r) {
    for (Index v = 0; v < kTileVectors; ++v) _mm512_storeu_si512(&tile[r][v * kWords], sums[r][v]);
  }
  for (Index r = 0; r < std::min(kTileRows, width - row); ++r) {
    double* target = out + (row + r) * stride + column;
    const std::int32_t correction = 128 * packed.column_sums[row + r];
    for (Index c = 0; c < std::min(kPanelWidth, width - column); ++c)
      target[c] += factor * (tile[r][c] + correction);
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
