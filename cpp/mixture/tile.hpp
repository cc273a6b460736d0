// A few hundred rows held in cache, both as rows and transposed to one row per vector lane.
#pragma once

#include <algorithm>
#include <utility>

#include "binding.hpp"
#include "buffer.hpp"
#include "transpose.hpp"

namespace hingemix::mixture {

// A strip is the rows that a micro-kernel holds in registers: this many vectors of them.
inline constexpr int kStripVectors = kVectorRegisters / 8;
template <class T>
inline constexpr int kStripRows = kStripVectors * kLanes<T>;
template <class T>
inline constexpr int kTileRows = 2048 / sizeof(T);
template <class T>
inline constexpr int kTileStrips = kTileRows<T> / kStripRows<T>;

// Calls function.operator()<size>() for a size from 1 to Largest that is known only at run time.
template <int Largest, class Function>
HINGEMIX_INLINE void with_size(Index size, Function function) {
  if (size == Largest) return function.template operator()<Largest>();
  if constexpr (Largest > 1) with_size<Largest - 1>(size, function);
}

// uint8, float32 or float64, with any strides.
using Table = nb::ndarray<nb::ro, nb::ndim<2>, nb::device::cpu>;

template <class T>
class Tile {
 public:
  Tile(const Table& table, Index most_rows)
      : width(table.shape(1)),
        capacity(std::min<Index>(kTileRows<T>, round_up(most_rows, kStripRows<T>))),
        table_(table),
        staged_(capacity * width + kLanes<T>),
        strips_(capacity * width) {}

  // Rows past `count` in the last strip repeat the last row.
  void read(Index start, Index count) {
    n_rows = count;
    n_strips = round_up(count, kStripRows<T>) / kStripRows<T>;
    // Vector loads run past the end of a row, so the table's last rows are copied too.
    const Index spare = (Index(table_.shape(0)) - start - n_strips * kStripRows<T>)*width;
    if (table_.dtype() == nb::dtype<T>() && table_.stride(0) == width && table_.stride(1) == 1 &&
        spare >= kLanes<T>) {
      rows_ = static_cast<const T*>(table_.data()) + start * width;
    } else {
      stage(start, nullptr);
    }
  }

  // Reads the listed rows, whose numbers must increase.
  void read(const Index* listed, Index count) {
    if (listed[count - 1] - listed[0] == count - 1) return read(listed[0], count);
    n_rows = count;
    n_strips = round_up(count, kStripRows<T>) / kStripRows<T>;
    stage(0, listed);
  }

  // Also fetches the next strip's rows, unless the caller does.
  void transpose(Index s, bool caller_fetches = false) {
    constexpr int lanes = kLanes<T>;
    const Index d = width;
    if (d == 1)
      return void(
          std::copy_n(row(s * kStripRows<T>), kStripRows<T>, strips_.data() + s * kStripRows<T>));
    for (int i = 0; i < kStripRows<T>; i += lanes) {
      const T* source = row(s * kStripRows<T> + i);
      T* target = strips_.data() + s * d * kStripRows<T> + i;
      if (!caller_fetches && rows_ != staged_.data())
        prefetch_bytes(source + kStripRows<T> * d, lanes * d * sizeof(T));
      Index j = 0;
      for (; d - j > lanes / 2; j += lanes)
        transpose_square<T, lanes>(source + j, d, d - j, target + j * kStripRows<T>, kStripRows<T>);
      if (j < d)
        transpose_square<T, lanes / 2>(source + j, d, d - j, target + j * kStripRows<T>,
                                       kStripRows<T>);
    }
  }

  // A whole vector may be read at any column of a row.
  const T* row(Index i) const { return rows_ + i * width; }
  // Feature j of the strip's row i is at [j * kStripRows + i].
  const T* strip(Index s) const { return strips_.data() + s * width * kStripRows<T>; }

  const Index width, capacity;
  Index n_rows = 0, n_strips = 0;

 private:
  void stage(Index start, const Index* offsets) {
    if (table_.dtype() == nb::dtype<double>()) return stage_as<double>(start, offsets);
    if (table_.dtype() == nb::dtype<float>()) return stage_as<float>(start, offsets);
    require(table_.dtype() == nb::dtype<std::uint8_t>(), "the rows have an unsupported type");
    stage_as<std::uint8_t>(start, offsets);
  }

  template <class Stored>
  void stage_as(Index start, const Index* offsets) {
    const Index d = width, down = table_.stride(0), across = table_.stride(1);
    const Index count = n_rows, padded = n_strips * kStripRows<T>;
    const Stored* source = static_cast<const Stored*>(table_.data()) + start * down;
    T* target = staged_.data();
    if (!offsets && across == 1 && down == d) {
      std::copy_n(source, count * d, target);
    } else {
      Index i = 0;
      if constexpr (std::is_same_v<Stored, T>) {
        // Whole vectors run into the next rows, so they stop short of the table's end.
        const Index safe = offsets && across == 1 && down == d ? table_.shape(0) - kLanes<T> : 0;
        for (; safe > 0 && i < count && offsets[i] < safe; ++i) {
          const T *row = source + offsets[i] * d,
                  *later = source + offsets[std::min(i + 4, count - 1)] * d;
          for (Index j = 0; j < d; j += kLanes<T>) {
            __builtin_prefetch(later + j);
            store(target + i * d + j, load(row + j));
          }
        }
      }
      for (; i < count; ++i) {
        const Stored* __restrict row = source + (offsets ? offsets[i] : i) * down;
        if (across == 1) {
          for (Index j = 0; j < d; ++j) target[i * d + j] = row[j];
        } else {
          for (Index j = 0; j < d; ++j) target[i * d + j] = row[j * across];
        }
      }
    }
    for (Index at = count * d; at < padded * d; ++at) target[at] = target[at - d];
    store(target + padded * d, Vec<T>{});
    rows_ = target;
  }

  const Table& table_;
  Buffer<T> staged_, strips_;
  const T* rows_ = nullptr;
};

}  // namespace hingemix::mixture
