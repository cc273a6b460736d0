// Unweighted rows of bytes have whole-number sums. They are kept exactly, as
// v = unit * high + low - unit / 2 in 16-bit words with 0 <= low < unit = 2^shift.
// So unit * high is v rounded, and gives the estimate.
#pragma once

#include "words.hpp"

namespace hingemix::pegasos {

class ByteSums {
 public:
  // Whether the sums are whole numbers that will fit two words to the end of the range.
  static bool can_take(const StepRange& range) {
    const SumsView sums = range.sums;
    if (range.weights || sums.n_columns > kWidestRow) return false;
    const double limit = room(kLargestShift) - 255.0 * range.visits.size();
    bool fits = true;
    for (Index k = 0; k < sums.n_problems; ++k) {
      for (Index j = 0; j < sums.n_columns; ++j)
        fits = fits && std::abs(sums[k][j]) < limit && sums[k][j] == std::int32_t(sums[k][j]);
    }
    return fits;
  }

  ByteSums(DenseRows<std::uint8_t> rows, SumsView sums, const double* norms)
      : rows_(rows),
        norms_(norms),
        sums_(sums),
        high_(sums.n_problems, rows.n_columns),
        low_(sums.n_problems, rows.n_columns),
        whole_(rows.n_columns) {
    for (Index k = 0; k < sums_.n_problems; ++k) {
      std::copy_n(sums_[k], whole_.size(), whole_.begin());
      split(k);
    }
  }

  // Writes the sums to the caller's array.
  ~ByteSums() {
    for (Index k = 0; k < sums_.n_problems; ++k) {
      join(k);
      std::copy(whole_.begin(), whole_.end(), sums_[k]);
    }
  }

  HINGEMIX_INLINE void estimate(const Index* visits, Estimates& out) {
    for (Index b = 0; b < kBlock; ++b) {
      out.norms[b] = norms_[visits[b]];
      __builtin_prefetch(norms_ + visits[b + kLookAhead]);
    }
    word_products(rows_, visits, high_, sums_.n_problems, out);
    for (Index k = 0; k < sums_.n_problems; ++k) {
      for (Index b = 0; b < kBlock; b += kLanes<double>) {
        store(out.values[k] + b, load(out.values[k] + b) * splits_[k].unit);
        store(out.errors[k] + b, load(out.norms + b) * splits_[k].error);
      }
    }
  }

  double dot(Index k, Index i) {
    const Words *high = high_[k], *low = low_[k];
    const Words half = broadcast<std::int16_t>(1 << (splits_[k].shift - 1));
    const auto total = [](Ints sum) {
      return 65536.0 * sum_lanes(sum >> 16) + sum_lanes(sum & 0xffff);
    };
    double product = 0;
    for (Index start = 0; start < high_.length(); start += kVectorsPerSum) {
      const Index stop = std::min(start + kVectorsPerSum, high_.length());
      Ints high_sum{}, low_sum{};
      for_each_words(rows_.row(i), rows_.n_columns, start, stop, [&](Index at, Words words) {
        high_sum += add_products(Ints{}, words, high[at]);
        low_sum += add_products(Ints{}, words, low[at] - half);
      });
      product += total(high_sum) * splits_[k].unit + total(low_sum);
    }
    return product;
  }

  void add(Index k, Index i, double sign) {
    const int shift = splits_[k].shift;
    const Words signs = broadcast<std::int16_t>(sign),
                mask = broadcast<std::int16_t>((1 << shift) - 1);
    Words *high = high_[k], *low = low_[k];
    for_each_words(rows_.row(i), rows_.n_columns, 0, high_.length(), [&](Index at, Words words) {
      const Words raised = low[at] + signs * words;
      high[at] += raised >> shift;
      low[at] = raised & mask;
    });
    if (--splits_[k].additions_left == 0) {
      join(k);
      split(k);
    }
  }

 private:
  static constexpr int kAdditionsPerSplit = 512, kLargestShift = 14;

  struct Split {
    int shift, additions_left;
    double unit, error;
  };

  // Sums below this cannot overflow `high` before they are next split.
  static double room(int shift) { return kLargestWord * (1 << shift) - 255 * kAdditionsPerSplit; }

  void split(Index k) {
    std::int32_t largest = 0;
    for (const std::int32_t value : whole_) largest = std::max(largest, std::abs(value));
    int shift = 1;
    while (largest >= room(shift)) ++shift;
    const std::int32_t unit = 1 << shift;
    std::int16_t *high = high_.words(k), *low = low_.words(k);
    for (Index j = 0, width = whole_.size(); j < width; ++j) {
      high[j] = (whole_[j] + unit / 2) >> shift;
      low[j] = (whole_[j] + unit / 2) & (unit - 1);
    }
    // The sum of a row is at most its norm times the root of its length.
    const double error_per_byte = unit * (0.5 + kLargestWord * kWordProductError);
    splits_[k] = {shift, kAdditionsPerSplit, double(unit),
                  error_per_byte * std::sqrt(whole_.size())};
  }

  void join(Index k) {
    const std::int16_t *high = high_.words(k), *low = low_.words(k);
    const int shift = splits_[k].shift;
    for (Index j = 0, width = whole_.size(); j < width; ++j)
      whole_[j] = (high[j] << shift) + low[j] - (1 << (shift - 1));
  }

  DenseRows<std::uint8_t> rows_;
  const double* norms_;
  SumsView sums_;
  WordVectors high_, low_;
  std::vector<std::int32_t> whole_;
  Split splits_[kMostProblems];
};

}  // namespace hingemix::pegasos
