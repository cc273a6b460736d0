// A kernel matrix whose rows are computed, or copied from a larger matrix, when a step of SMO first
// needs them. Most rows never are.
#pragma once

#include <functional>
#include <utility>

#include "dual/smo.hpp"
#include "kernel/float_columns.hpp"

namespace hingemix {

// It serves one problem after another. With `copies` variables for each sample, each row
// repeats its values that often, and the variables of a sample share it.
template <class T>
class LazyGram {
 public:
  using Fill = std::function<void(Index sample, T* out)>;

  // Rows go to `memory` for as long as it lasts.
  LazyGram(Index most_samples, Index copies, std::span<T> memory = {})
      : copies_(copies),
        memory_(memory),
        rows_(most_samples),
        diagonal_(round_up(most_samples, FloatColumns<T>::kWidth)) {}

  ~LazyGram() {
    for (auto& chunk : chunks_) {
      if (spare_chunks().size() < kMostSpareChunks) spare_chunks().push_back(std::move(chunk));
    }
  }

  // Returns the diagonal, for the caller to fill.
  T* open(Index n_samples, Fill fill) {
    n_samples_ = n_samples, stride_ = stride_for(n_samples), fill_ = std::move(fill);
    std::fill(rows_.begin(), rows_.end(), nullptr);
    n_chunks_used_ = 0, next_ = memory_.data(), end_ = next_ + memory_.size();
    return diagonal_.data();
  }

  // The samples are these rows of the features. `function` must outlive the problem.
  void open(const Rows& features, RowList rows, const double* centre,
            const KernelFunction& function) {
    const auto columns = std::make_shared<FloatColumns<T>>(features, rows, centre);
    const auto scratch = std::make_shared<typename FloatColumns<T>::Line>(features.n_columns());
    T* diagonal = open(rows.size(), [&function, columns, scratch](Index i, T* out) {
      columns->line(i, function.measure, *scratch, out);
      function.apply(out, columns->padded());
    });
    for (Index i = 0; i < columns->padded(); ++i)
      diagonal[i] = function.measure == Measure::kProduct ? columns->norms()[i] : 0;
    function.apply(diagonal, columns->padded());
  }

  T diagonal(Index k) const { return diagonal_[sample_of(k)]; }

  const T* row(Index k) {
    T*& row = rows_[sample_of(k)];
    if (!row) [[unlikely]] {
      fill_(sample_of(k), row = new_row());
      for (Index copy = 1; copy < copies_; ++copy)
        std::copy_n(row, n_samples_, row + copy * n_samples_);
      std::fill(row + copies_ * n_samples_, row + stride_, T(0));
    }
    return row;
  }

 private:
  // Memory comes in chunks, and a thread keeps 8 MB of them for its next fit. Mapping new pages
  // would take a third of a small fit's time.
  static constexpr Index kChunkValues = 2 * kMaxWorkingSet;
  static constexpr std::size_t kMostSpareChunks = 64;

  static std::vector<Buffer<T>>& spare_chunks() {
    thread_local std::vector<Buffer<T>> chunks;
    return chunks;
  }

  Index stride_for(Index n_samples) const {
    return round_up(copies_ * n_samples, FloatColumns<T>::kWidth);
  }
  Index sample_of(Index k) const { return k < n_samples_ ? k : k - n_samples_; }

  T* new_row() {
    if (end_ - next_ < stride_) {
      if (n_chunks_used_ == std::ssize(chunks_)) {
        auto& spare = spare_chunks();
        if (spare.empty()) spare.emplace_back(kChunkValues);
        chunks_.push_back(std::move(spare.back()));
        spare.pop_back();
      }
      next_ = chunks_[n_chunks_used_++].data(), end_ = next_ + kChunkValues;
    }
    return std::exchange(next_, next_ + stride_);
  }

  Index copies_;
  std::span<T> memory_;
  std::vector<T*> rows_;
  std::vector<T> diagonal_;
  Index n_samples_ = 0, stride_ = 0, n_chunks_used_ = 0;
  std::vector<Buffer<T>> chunks_;
  T *next_ = nullptr, *end_ = nullptr;
  Fill fill_;
};

}  // namespace hingemix
