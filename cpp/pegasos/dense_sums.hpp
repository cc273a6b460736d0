// The sums for any dense rows, in float64. The estimate is the exact product.
#pragma once

#include <utility>

#include "single_steps.hpp"

namespace hingemix::pegasos {

// The end of a row: fewer values than a vector holds, then zeros.
template <class T>
HINGEMIX_INLINE Vec<double> load_end(const T* values, Index count) {
#if defined(__AVX512BW__)
  const __mmask8 mask = (1u << count) - 1;
  if constexpr (std::is_same_v<T, double>) return _mm512_maskz_loadu_pd(mask, values);
  if constexpr (std::is_same_v<T, float>)
    return _mm512_cvtps_pd(_mm256_maskz_loadu_ps(mask, values));
  if constexpr (std::is_same_v<T, std::uint8_t>)
    return _mm512_cvtepi64_pd(_mm512_cvtepu8_epi64(_mm_maskz_loadu_epi8(mask, values)));
#endif
  return [&]<std::size_t... lane>(std::index_sequence<lane...>) {
    return Vec<double>{(Index(lane) < count ? double(values[lane]) : 0.0)...};
  }(std::make_index_sequence<kLanes<double>>{});
}

template <class T>
class DenseSums {
 public:
  // Works on an aligned copy, because loads and stores that straddle cache lines are slow.
  DenseSums(DenseRows<T> rows, SumsView sums)
      : rows_(rows),
        sums_(sums),
        length_(rows.n_columns / kDoubles + 1),
        aligned_(sums.n_problems * length_) {
    for (Index k = 0; k < sums.n_problems; ++k) std::copy_n(sums[k], rows.n_columns, sum(k));
  }

  // Writes the sums to the caller's array.
  ~DenseSums() {
    for (Index k = 0; k < sums_.n_problems; ++k) std::copy_n(sum(k), rows_.n_columns, sums_[k]);
  }

  HINGEMIX_INLINE void estimate(const Index* visits, Index n_problems, double* out) {
    constexpr int wide = kVectorRegisters == 32 ? 5 : 3;
    Index k = 0;
    for (; k + wide <= n_problems; k += wide) products<wide>(visits, k, out);
    for (; k + 2 <= n_problems; k += 2) products<2>(visits, k, out);
    if (k < n_problems) products<1>(visits, k, out);
  }
  static double error(Index) { return 0; }

  double dot(Index k, Index i) { return rows_.dot(i, sum(k)); }

  // In whole vectors, because loading one that was stored in pieces stalls.
  HINGEMIX_INLINE void add(Index k, Index i, double factor) {
    const T* x = rows_.row(i);
    const Index whole = length_ - 1;
    Vec<double>* vectors = aligned_.data() + k * length_;
    for (Index at = 0; at < whole; ++at) vectors[at] += factor * load_as<double>(x + at * kDoubles);
    vectors[whole] += factor * load_end(x + whole * kDoubles, rows_.n_columns % kDoubles);
  }

 private:
  static constexpr Index kDoubles = kLanes<double>, kChains = 4;

  double* sum(Index k) { return reinterpret_cast<double*>(aligned_.data() + k * length_); }

  // N problems share each load of the row, and each adds its terms in the same order for any N.
  // A later row is requested a line at a time, so that the arithmetic overlaps the wait for it.
  template <int N>
  HINGEMIX_INLINE void products(const Index* visits, Index first, double* out) {
    const T *x = rows_.row(visits[0]), *later = rows_.row(visits[kLookAhead]);
    const Vec<double>* vectors = aligned_.data() + first * length_;
    const Index width = rows_.n_columns, whole = length_ - 1;
    Vec<double> totals[N][kChains] = {};
    const auto gather = [&](int chain, Index at) __attribute__((always_inline)) {
      const Vec<double> values = load_as<double>(x + at * kDoubles);
#pragma GCC unroll 8
      for (int k = 0; k < N; ++k) totals[k][chain] += values * vectors[k * length_ + at];
    };
    Index at = 0;
    for (; at + kChains <= whole; at += kChains) {
#pragma GCC unroll 4
      for (int chain = 0; chain < kChains; ++chain) {
        if (chain * kDoubles * sizeof(T) % kCacheLine == 0)
          prefetch_line(later + (at + chain) * kDoubles);
        gather(chain, at + chain);
      }
    }
    prefetch_values(later + at * kDoubles, width - at * kDoubles);
    for (; at < whole; ++at) gather(0, at);
    const Vec<double> end = load_end(x + whole * kDoubles, width - whole * kDoubles);
#pragma GCC unroll 8
    for (int k = 0; k < N; ++k) {
      Vec<double> total = (totals[k][0] + totals[k][1]) + (totals[k][2] + totals[k][3]);
      total += end * vectors[k * length_ + whole];
      out[first + k] = sum_lanes(total);
    }
  }

  DenseRows<T> rows_;
  SumsView sums_;
  Index length_;
  std::vector<Vec<double>> aligned_;
};

}  // namespace hingemix::pegasos
