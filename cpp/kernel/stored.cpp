// Loops over kernel values that are already in memory: a cache, or a precomputed matrix.
#include "kernel/indices.hpp"
#include "transpose.hpp"

namespace hingemix {
namespace {

template <int kCount, class T>
void add_stored_rows(const T* corner, Index stride, const Index* rows, const double* weights,
                     Index width, double* out) {
  constexpr int lanes = kLanes<double>;
  const T* lines[kCount];
  double factors[kCount];
  for (int r = 0; r < kCount; ++r) lines[r] = corner + rows[r] * stride, factors[r] = weights[r];
  Index j = 0;
  for (; j + lanes <= width; j += lanes) {
    Vec<double> sums = load(out + j);
    for (int r = 0; r < kCount; ++r) sums += factors[r] * load_as<double>(lines[r] + j);
    store(out + j, sums);
  }
  // The tail goes through vectors too, so that it rounds exactly as the rest does.
  for (int r = 0; r < kCount; ++r) {
    for (Index k = j; k < width; ++k)
      out[k] = (out[k] + factors[r] * broadcast<double>(lines[r][k]))[0];
  }
}

// out[j] += sum over i of weights[i] * values[rows[i], offset + j], in the order of the rows
template <class T>
void accumulate_stored(Matrix<const T> values, Vector<const Index> indices,
                       Vector<const double> weights, Index offset, Vector<double> out) {
  constexpr int together = 8;
  const RowList rows = checked(indices, values.shape(0));
  const Index stride = values.shape(1), width = out.size(), count = rows.size();
  require(weights.size() == rows.size() && offset >= 0 && offset + width <= stride,
          "shapes differ");
  const T* corner = values.data() + offset;
  Index i = 0;
  for (; i + together <= count; i += together)
    add_stored_rows<together>(corner, stride, &rows[i], weights.data() + i, width, out.data());
  for (; i < count; ++i)
    add_stored_rows<1>(corner, stride, &rows[i], weights.data() + i, width, out.data());
}

// out[slots[i], offset + j] = values[rows[i], columns[j]]
template <class T>
void gather_stored(Matrix<const T> values, Vector<const Index> row_indices,
                   Vector<const Index> column_indices, Matrix<T> out,
                   Vector<const Index> slot_indices, Index offset) {
  const RowList rows = checked(row_indices, values.shape(0));
  const RowList columns = checked(column_indices, values.shape(1));
  const RowList slots = checked(slot_indices, out.shape(0));
  require(slots.size() == rows.size() && offset >= 0 && offset + columns.size() <= out.shape(1),
          "shapes differ");
  // Scattered reads defeat the hardware's prefetching, so fetch rows that will be read densely.
  // That goes in pieces, since many requests at once would stall the copying.
  const Index row_bytes = values.shape(1) * sizeof(T);
  const bool dense = std::ssize(columns) * kCacheLine >= row_bytes;
  const Index count = columns.size(), piece = 32, n_pieces = count / piece + 1;
  for (Index i = 0; i < std::ssize(rows); ++i) {
    Lookahead next;
    if (dense && i + 1 < std::ssize(rows)) next.aim(&values(rows[i + 1], 0), row_bytes, n_pieces);
    const T* line = values.data() + rows[i] * values.shape(1);
    T* target = out.data() + slots[i] * out.shape(1) + offset;
    for (Index start = 0; start < count; start += piece) {
      next.advance();
      for (Index j = start; j < std::min(count, start + piece); ++j) target[j] = line[columns[j]];
    }
  }
}

// out[slots[j], places[i]] = values[rows[i], columns[j]]
template <class T>
void gather_transposed(Matrix<const T> values, Vector<const Index> row_indices,
                       Vector<const Index> column_indices, Matrix<T> out,
                       Vector<const Index> slot_indices, Vector<const Index> place_indices) {
  constexpr Index band = 16, ahead = 4;
  const RowList rows = checked(row_indices, values.shape(0));
  const RowList columns = checked(column_indices, values.shape(1));
  const RowList slots = checked(slot_indices, out.shape(0));
  const RowList places = checked(place_indices, out.shape(1));
  require(slots.size() == columns.size() && places.size() == rows.size(), "shapes differ");
  const Index n_columns = columns.size();
  for (Index start = 0; start < std::ssize(rows); start += band) {
    const Index count = std::min(band, std::ssize(rows) - start);
    const T* lines[band];
    for (Index i = 0; i < count; ++i) lines[i] = &values(rows[start + i], 0);
    for (Index j = 0; j < n_columns; ++j) {
      const Index column = columns[j], later = std::min(j + ahead, n_columns - 1);
      T* target = &out(slots[j], 0);
      __builtin_prefetch(&out(slots[later], places[start + count - 1]), 1);
      for (Index i = 0; i < count; ++i) {
        __builtin_prefetch(lines[i] + columns[later]);
        target[places[start + i]] = lines[i][column];
      }
    }
  }
}

// Copies the values from `begin` to `end` of some rows, listed in order, into the columns of the
// same numbers. The listed rows themselves are not written, so threads may take other ranges.
template <class T>
void mirror_rows(Matrix<T> square, Vector<const Index> indices, Index begin, Index end) {
  constexpr int lanes = kLanes<T>, line_values = kCacheLine / sizeof(T);
  constexpr int band = 2 * line_values, ahead = 16;
  const Index stride = square.shape(1), limit = std::min<Index>(square.shape(0), stride);
  require(0 <= begin && begin <= end && end <= limit, "shapes differ");
  const RowList rows = checked(indices, limit);
  const Index count = rows.size();
  // The hardware cannot fetch ahead in all rows of a band. That matters once they leave the cache.
  const bool fetches_targets = count > 100 && rows.back() * rows.back() * sizeof(T) > (8 << 20);
  T* values = square.data();
  auto listed = std::lower_bound(rows.begin(), rows.end(), begin);
  for (Index start = begin; start < end; start += band) {
    Index targets[band], n_targets = 0;
    for (Index j = start; j < std::min(end, start + band); ++j) {
      if (listed != rows.end() && *listed == j) {
        ++listed;
      } else {
        targets[n_targets++] = j;
      }
    }
    for (Index at = 0; at < count && n_targets; ++at) {
      const Index i = rows[at];
      // The rows are in order, so these ends show that those between are neighbours too.
      if (n_targets == band && at + lanes <= count && rows[at + lanes - 1] == i + lanes - 1) {
        for (Index j = start; j < start + band; j += lanes)
          transpose_square<T, lanes>(values + i * stride + j, stride, lanes,
                                     values + j * stride + i, stride);
        at += lanes - 1;
        continue;
      }
      if (at + ahead < count) {
        const Index later = rows[at + ahead];
        prefetch_bytes(values + later * stride + start, sizeof(T[band]));
        if (fetches_targets && later / line_values != rows[at + ahead - 1] / line_values) {
          for (Index k = 0; k < n_targets; ++k)
            __builtin_prefetch(values + targets[k] * stride + later, 1);
        }
      }
      const T* line = values + i * stride;
      for (Index k = 0; k < n_targets; ++k) values[targets[k] * stride + i] = line[targets[k]];
    }
  }
}

// With `bypasses_cache`, the target's old contents need not be fetched before they are replaced.
template <class T>
HINGEMIX_INLINE void copy_run(const T* values, Index count, T* target,
                              [[maybe_unused]] bool bypasses_cache) {
  Index at = 0;
#if defined(__AVX2__)
  if (bypasses_cache && reinterpret_cast<std::uintptr_t>(target) % kCacheLine == 0) {
    for (constexpr Index step = 32 / sizeof(T); at + step <= count; at += step)
      _mm256_stream_ps((float*)(target + at), _mm256_loadu_ps((const float*)(values + at)));
  }
#endif
  std::copy(values + at, values + count, target + at);
}

// Writes the block's first `width` columns to the square, from (top, left) on. Unless the block
// lies on the diagonal, its transpose goes to the other side.
template <class T>
void place_symmetric(Matrix<const T> block, Index width, Matrix<T> square, Index top, Index left) {
  constexpr Index lanes = kLanes<T>, run = 256;
  const Index height = block.shape(0), stride = block.shape(1);
  const Index limit = std::min(square.shape(0), square.shape(1));
  require(top >= 0 && left >= 0 && width >= 0 && round_up(width, lanes) <= stride &&
              top + height <= limit && left + width <= limit,
          "shapes differ");
  const bool is_large = square.size() * sizeof(T) > (16 << 20);
  for (Index i = 0; i < height; ++i)
    copy_run(&block(i, 0), width, &square(top + i, left), is_large);
  alignas(kCacheLine) T turned[lanes * run];
  for (Index j = 0; j < width && top != left; j += lanes) {
    for (Index start = 0; start < height; start += run) {
      const Index count = std::min(run, height - start);
      Index i = 0;
      for (; i + lanes <= count; i += lanes)
        transpose_square<T, lanes>(&block(start + i, j), stride, lanes, turned + i, run);
      for (; i < count; ++i) {
        for (Index k = 0; k < lanes; ++k) turned[k * run + i] = block(start + i, j + k);
      }
      for (Index k = 0; k < std::min(lanes, width - j); ++k)
        copy_run(turned + k * run, count, &square(left + j + k, top + start), is_large);
    }
  }
#if defined(__AVX2__)
  _mm_sfence();
#endif
}

template <class T>
void bind_stored(nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  module.def("accumulate_stored", &accumulate_stored<T>, exact, exact, exact, nb::arg(), exact,
             ReleaseGil());
  module.def("gather_stored", &gather_stored<T>, exact, exact, exact, exact, exact, nb::arg(),
             ReleaseGil());
  module.def("gather_transposed", &gather_transposed<T>, exact, exact, exact, exact, exact, exact,
             ReleaseGil());
  module.def("place_symmetric", &place_symmetric<T>, exact, nb::arg(), exact, nb::arg(), nb::arg(),
             ReleaseGil());
  module.def("mirror_rows", &mirror_rows<T>, exact, exact, nb::arg(), nb::arg(), ReleaseGil());
}

const Bindings bindings([](nb::module_& module) {
  bind_stored<float>(module);
  bind_stored<double>(module);
});

}  // namespace
}  // namespace hingemix
