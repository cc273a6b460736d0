// Products of a row of bytes with vectors of 16-bit words.
#pragma once

#include "block_steps.hpp"

namespace hingemix::pegasos {

using Byte = std::uint8_t;
using Words = Vec<std::int16_t>;
using Ints = Vec<std::int32_t>;
inline constexpr Index kWords = kLanes<std::int16_t>;
inline constexpr double kLargestWord = 32767;

// A lane gains at most 2 * 255 * 32767 from each vector, so this many cannot overflow it.
inline constexpr Index kVectorsPerSum = 128;
// Up to this width, `word_products` is off by under 2^-17 of the sum of its terms' sizes.
inline constexpr Index kWidestRow = 1 << 16;
inline constexpr double kWordProductError = 0x1p-17;

// One zero-padded vector of words for each problem.
class WordVectors {
 public:
  WordVectors(Index count, Index n_columns)
      : length_((n_columns + kWords - 1) / kWords), vectors_(count * length_) {}
  Index length() const { return length_; }
  Words* operator[](Index k) { return vectors_.data() + k * length_; }
  std::int16_t* words(Index k) { return reinterpret_cast<std::int16_t*>((*this)[k]); }

 private:
  Index length_;
  std::vector<Words> vectors_;
};

HINGEMIX_INLINE Words widen(const Byte* bytes) {
#if defined(__AVX512BW__)
  return (Words)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i*)bytes));
#elif defined(__AVX2__)
  return (Words)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i*)bytes));
#elif defined(__SSE2__)
  return (Words)_mm_unpacklo_epi8(_mm_loadl_epi64((const __m128i*)bytes), _mm_setzero_si128());
#else
  Vec<Byte, kWords> narrow;
  std::memcpy(&narrow, bytes, sizeof narrow);
  return __builtin_convertvector(narrow, Words);
#endif
}

// The end of a row: fewer bytes than a vector holds, then zeros.
HINGEMIX_INLINE Words widen_end(const Byte* bytes, Index count) {
  Byte padded[kWords] = {};
#if defined(__AVX512BW__)
  _mm256_storeu_si256((__m256i*)padded, _mm256_maskz_loadu_epi8((1u << count) - 1, bytes));
#else
  std::memcpy(padded, bytes, count);
#endif
  return widen(padded);
}

// Each lane of the sum gains the products of two neighbouring words.
HINGEMIX_INLINE Ints add_products(Ints sum, Words a, Words b) {
#if defined(__AVX512VNNI__)
  return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
  return sum + (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__SSE2__)
  return sum + (Ints)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
  const Ints x = (Ints)a, y = (Ints)b;
  return sum + ((x << 16) >> 16) * ((y << 16) >> 16) + (x >> 16) * (y >> 16);
#endif
}

// Calls visit(position, words) for the vectors of row x from position `start` up to `stop`.
template <class Function>
HINGEMIX_INLINE void for_each_words(const Byte* x, Index n_columns, Index start, Index stop,
                                    Function visit) {
  const Index whole = std::min(stop, n_columns / kWords);
  for (Index at = start; at < whole; ++at) visit(at, widen(x + at * kWords));
  if (whole < stop) visit(whole, widen_end(x + whole * kWords, n_columns % kWords));
}

inline constexpr int kTileRows = 4;

// The sum of each of four vectors' lanes.
HINGEMIX_INLINE Vec<float, 4> sum_lanes_of_four(const Vec<float>* vectors) {
  using Four = Vec<float, 4>;
  const auto narrow = [](Vec<float> vector) {
    Four parts[kLanes<float> / 4];
    std::memcpy(parts, &vector, sizeof vector);
    for (int part = 1; part < kLanes<float> / 4; ++part) parts[0] += parts[part];
    return parts[0];
  };
  const auto add_pairs = [](Four a, Four b) {
    return Four{a[0], a[2], b[0], b[2]} + Four{a[1], a[3], b[1], b[3]};
  };
  return add_pairs(add_pairs(narrow(vectors[0]), narrow(vectors[1])),
                   add_pairs(narrow(vectors[2]), narrow(vectors[3])));
}

// out[k * kBlock + r] = row visits[r] . vector first + k, for a tile of kTileRows by N.
// Lanes are exact, and are added up in float32. Later rows are requested a line at a time, which
// keeps the memory evenly busy.
template <int N>
void product_tile(DenseRows<Byte> rows, const Index* visits, WordVectors& all, Index first,
                  double* out) {
  constexpr int per_line = kCacheLine / kWords;
  const Index length = all.length(), whole = rows.n_columns / kWords;
  const Words* vectors = all[first];
  const Byte *x[kTileRows], *later[kTileRows];
  for (int r = 0; r < kTileRows; ++r) {
    x[r] = rows.row(visits[r]);
    later[r] = rows.row(visits[r + kLookAhead]);
    prefetch_line(later[r] + length * kWords - 1);
  }
  Vec<float, kTileRows> totals[N] = {};
  for (Index at = 0; at < length;) {
    const Index stop = std::min(at + kVectorsPerSum, length);
    Ints sums[N][kTileRows] = {};
    const auto request = [&] {
#pragma GCC unroll 4
      for (int r = 0; r < kTileRows; ++r) prefetch_line(later[r] + at * kWords);
    };
    const auto gather = [&](auto read) __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int r = 0; r < kTileRows; ++r) {
        const Words words = read(x[r] + at * kWords);
#pragma GCC unroll 8
        for (int k = 0; k < N; ++k)
          sums[k][r] = add_products(sums[k][r], words, vectors[k * length + at]);
      }
      ++at;
    };
    const auto read_whole = [](const Byte* bytes) { return widen(bytes); };
    const auto read_end = [&](const Byte* bytes) {
      return widen_end(bytes, rows.n_columns % kWords);
    };
    while (at + per_line <= std::min(stop, whole)) {
      request();
#pragma GCC unroll 2
      for (int part = 0; part < per_line; ++part) gather(read_whole);
    }
    request();
    while (at < std::min(stop, whole)) gather(read_whole);
    if (at < stop) gather(read_end);
#pragma GCC unroll 8
    for (int k = 0; k < N; ++k) {
      Vec<float> parts[kTileRows];
#pragma GCC unroll 4
      for (int r = 0; r < kTileRows; ++r)
        parts[r] = __builtin_convertvector(sums[k][r], Vec<float>);
      totals[k] += sum_lanes_of_four(parts);
    }
  }
  for (int k = 0; k < N; ++k) {
    for (int r = 0; r < kTileRows; ++r) out[k * kBlock + r] = totals[k][r];
  }
}

// Sets out.values to the products of a block's rows with `n_vectors` vectors.
HINGEMIX_INLINE void word_products(DenseRows<Byte> rows, const Index* visits, WordVectors& vectors,
                                   Index n_vectors, Estimates& out) {
  constexpr int wide = kVectorRegisters == 32 ? 5 : 2;
  for (Index r = 0; r < kBlock; r += kTileRows) {
    Index k = 0;
    for (; k + wide <= n_vectors; k += wide)
      product_tile<wide>(rows, visits + r, vectors, k, &out.values[k][r]);
    for (; k + 2 <= n_vectors; k += 2)
      product_tile<2>(rows, visits + r, vectors, k, &out.values[k][r]);
    if (k < n_vectors) product_tile<1>(rows, visits + r, vectors, k, &out.values[k][r]);
  }
}

}  // namespace hingemix::pegasos
