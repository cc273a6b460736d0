// One component's weighted moments about its centre, over one tile.
//
// If most rows have a responsibility above zero, they are taken one per vector lane. If few do, as
// is usual in many dimensions, only those are visited, with one feature per lane.
// Sums are formed in the working precision within a tile, and in float64 across tiles.
#pragma once

#include <bit>
#include <cmath>

#include "mixture/densities.hpp"

namespace hingemix::mixture {

// target[0, count) += the first lanes of `values`
template <class T>
HINGEMIX_INLINE void add_lanes(double* target, Vec<T> values, Index count) {
  T lanes[kLanes<T>];
  store(lanes, values);
  if (count < kLanes<T>) {
    for (Index j = 0; j < count; ++j) target[j] += lanes[j];
    return;
  }
  HINGEMIX_UNROLL for (int j = 0; j < kLanes<T>; j += kLanes<double>) {
    store(target + j, load(target + j) + load_as<double>(lanes + j));
  }
}

// The number of second moments that a component has.
constexpr Index second_moments(Form form, Index d) {
  return form == kLinear ? 0 : form == kDiagonal ? d : d * d;
}

template <class T>
struct Component {
  // Those of strip s start at s * stride. masks[s] has a bit for each that is above zero.
  const T* responsibilities;
  Index stride;
  const std::uint64_t* masks;
  // A whole vector may be read at any feature.
  const T* centre;
  // Of a matrix of second moments, only the lower triangle is meaningful.
  double *count, *first, *second;
};

template <class T>
class Moments {
 public:
  Moments(const Tile<T>& tile, Form form)
      : tile_(tile),
        form_(form),
        d_(tile.width),
        padded_(round_up(d_, std::max(kLanes<T>, kProductRows))),
        scaled_(form == kTriangular ? tile.capacity * round_up(d_, kPanel) : 0) {}

  void add(const Component<T>& component) {
    Index n_active = 0;
    for (Index s = 0; s < tile_.n_strips; ++s) n_active += std::popcount(component.masks[s]);
    if (n_active == 0) return;
    if (!few_enough(n_active)) return add_by_lanes(component);
    list_active(component);
    if (form_ == kTriangular) return add_products(component, n_active);
    for (Index j = 0; j < d_; j += kRowVectors * kLanes<T>) {
      const Index vectors = std::min<Index>(kRowVectors, (d_ - j - 1) / kLanes<T> + 1);
      with_size<kRowVectors>(vectors, [&]<int V>() {
        if (form_ == kLinear) add_rows<V, kLinear>(component, n_active, j);
        if (form_ == kDiagonal) add_rows<V, kDiagonal>(component, n_active, j);
      });
    }
  }

 private:
  static constexpr int kBlock = kVectorRegisters == 32 ? 4 : 3;
  static constexpr int kRowVectors = kVectorRegisters / 8;
  static constexpr int kProductRows = kVectorRegisters / 4;
  // With AVX2's four rows, two vectors would leave the multipliers waiting for their own sums.
  static constexpr int kProductVectors = kVectorBytes == 32 ? 3 : 2;
  static constexpr int kPanel = std::max(kProductVectors * kLanes<T>, kProductRows);

  // Compares rough counts of cycles for the two ways.
  bool few_enough(Index n_active) const {
    const Index vectors = tile_.n_strips * kStripVectors, across = (d_ - 1) / kLanes<T> + 1;
    if (form_ != kTriangular) return n_active * (6 + 3 * across) < (2 * vectors + 8) * d_;
    const Index per_row = 6 + 5 * across + round_up(d_, kProductRows) * (across + 1) / 2;
    return (n_active + 8) * per_row < (vectors + 4) * (d_ * d_ * 2 / 3 + 2 * d_);
  }

  // Calls visit(responsibilities, features) for each vector of rows.
  template <class Visit>
  HINGEMIX_INLINE void for_each_vector(const Component<T>& component, Visit visit) const {
    for (Index s = 0; s < tile_.n_strips; ++s) {
      const T *responsibilities = component.responsibilities + s * component.stride,
              *strip = tile_.strip(s);
      _Pragma("GCC unroll 1") for (int i = 0; i < kStripRows<T>; i += kLanes<T>) {
        visit(load(responsibilities + i), strip + i);
      }
    }
  }

  void add_by_lanes(const Component<T>& component) const {
    // A block of one more feature still fits the registers when it is the only block.
    const Index ragged = d_ <= kBlock + 1 ? d_ : (d_ - 1) % kBlock + 1;
    for (Index i = 0, size = ragged; i < d_; i += size, size = kBlock) {
      with_size<kBlock + 1>(size, [&]<int R>() {
        if (form_ == kLinear) return add_block<R, kLinear>(component, i);
        if (form_ == kDiagonal) return add_block<R, kDiagonal>(component, i);
        add_block<R, kTriangular>(component, i);
        if constexpr (R <= kBlock) {
          for (Index below = i + R; below < d_; below += kBlock)
            add_rectangle<R>(component, below, i);
        }
      });
    }
  }

  // The first moments of R features, and the second moments among them.
  template <int R, Form form>
  void add_block(const Component<T>& component, Index start) const {
    const T* centre = component.centre + start;
    Vec<T> count{}, first[R] = {}, second[R][R] = {};
    for_each_vector(component, [&](Vec<T> responsibility, const T* features) {
      Vec<T> centred[R];
      count += responsibility;
      HINGEMIX_UNROLL for (int i = 0; i < R; ++i) {
        centred[i] = load(features + (start + i) * kStripRows<T>) - centre[i];
        const Vec<T> weighted = responsibility * centred[i];
        first[i] += weighted;
        HINGEMIX_UNROLL for (int j = 0; j <= i; ++j) {
          if (form == kTriangular || (form == kDiagonal && j == i))
            second[i][j] += weighted * centred[j];
        }
      }
    });
    if (start == 0) *component.count += sum_lanes(count);
    HINGEMIX_UNROLL for (int i = 0; i < R; ++i) {
      component.first[start + i] += sum_lanes(first[i]);
      if (form == kDiagonal) component.second[start + i] += sum_lanes(second[i][i]);
      HINGEMIX_UNROLL for (int j = 0; j <= i; ++j) {
        if (form == kTriangular)
          component.second[(start + i) * d_ + start + j] += sum_lanes(second[i][j]);
      }
    }
  }

  // The second moments between kBlock features from `top` and C features from `left`.
  template <int C>
  void add_rectangle(const Component<T>& component, Index top, Index left) const {
    const T* centre = component.centre;
    Vec<T> second[kBlock][C] = {};
    for_each_vector(component, [&](Vec<T> responsibility, const T* features) {
      Vec<T> weighted[C];
      HINGEMIX_UNROLL for (int j = 0; j < C; ++j) {
        weighted[j] =
            responsibility * (load(features + (left + j) * kStripRows<T>) - centre[left + j]);
      }
      HINGEMIX_UNROLL for (int i = 0; i < kBlock; ++i) {
        const Vec<T> centred = load(features + (top + i) * kStripRows<T>) - centre[top + i];
        HINGEMIX_UNROLL for (int j = 0; j < C; ++j) second[i][j] += centred * weighted[j];
      }
    });
    HINGEMIX_UNROLL for (int i = 0; i < kBlock; ++i) {
      HINGEMIX_UNROLL for (int j = 0; j < C; ++j) {
        component.second[(top + i) * d_ + left + j] += sum_lanes(second[i][j]);
      }
    }
  }

  void list_active(const Component<T>& component) {
    Index n = 0;
    double count = 0;
    for (Index s = 0; s < tile_.n_strips; ++s) {
      for (std::uint64_t bits = component.masks[s]; bits; bits &= bits - 1, ++n) {
        const int i = std::countr_zero(bits);
        rows_[n] = tile_.row(s * kStripRows<T> + i);
        count += responsibilities_[n] = component.responsibilities[s * component.stride + i];
      }
    }
    *component.count += count;
  }

  // The first moments, and for a diagonal form the second, of V vectors of features.
  template <int V, Form form>
  void add_rows(const Component<T>& component, Index n_active, Index start) const {
    Vec<T> first[V] = {}, second[V] = {};
    for (Index n = 0; n < n_active; ++n) {
      HINGEMIX_UNROLL for (int v = 0; v < V; ++v) {
        const Index j = start + v * kLanes<T>;
        const Vec<T> centred = load(rows_[n] + j) - load(component.centre + j);
        const Vec<T> weighted = responsibilities_[n] * centred;
        first[v] += weighted;
        second[v] += weighted * centred;
      }
    }
    HINGEMIX_UNROLL for (int v = 0; v < V; ++v) {
      const Index j = start + v * kLanes<T>;
      add_lanes<T>(component.first + j, first[v], d_ - j);
      if (form == kDiagonal) add_lanes<T>(component.second + j, second[v], d_ - j);
    }
  }

  // Where feature j of the first active row is. Each panel of features has its rows end to end,
  // so that a block of products reads memory in order however wide the table is.
  T* scaled(Index j) const {
    return scaled_.data() + j / kPanel * kPanel * tile_.capacity + j % kPanel;
  }

  void add_products(const Component<T>& component, Index n_active) {
    constexpr int lanes = kLanes<T>;
    const Index d = d_, padded = padded_;
    // Rows are centred and scaled by the root of their responsibility, which both factors then
    // carry.
    for (Index n = 0; n < n_active; n += lanes)
      store(responsibilities_ + n, root_lanes<T>(load(responsibilities_ + n)));
    for (Index j = 0; j < padded; j += lanes) {
      const Vec<T> centre = j < d ? load(component.centre + j) : Vec<T>{};
      Vec<T> first{};
      T* panel = scaled(j);
      for (Index n = 0; n < n_active; ++n) {
        const Vec<T> row = j < d ? responsibilities_[n] * (load(rows_[n] + j) - centre) : Vec<T>{};
        first += responsibilities_[n] * row;
        store(panel + n * kPanel, row);
      }
      if (j < d) add_lanes<T>(component.first + j, first, d - j);
    }
    for (Index left = 0; left < d; left += kProductVectors * lanes) {
      for (Index top = left / kProductRows * kProductRows; top < d; top += kProductRows) {
        const Index to_diagonal = (std::min(top + kProductRows, d) - left - 1) / lanes + 1;
        with_size<kProductVectors>(std::min<Index>(kProductVectors, to_diagonal), [&]<int V>() {
          add_product_block<V>(component, n_active, top, left);
        });
      }
    }
  }

  template <int V>
  void add_product_block(const Component<T>& component, Index n_active, Index top,
                         Index left) const {
    const Index d = d_;
    Vec<T> sums[kProductRows][V] = {};
    const T *down = scaled(top), *across = scaled(left);
    for (Index n = 0; n < n_active; ++n, down += kPanel, across += kPanel) {
      HINGEMIX_UNROLL for (int i = 0; i < kProductRows; ++i) {
        HINGEMIX_UNROLL for (int v = 0; v < V; ++v) {
          sums[i][v] += down[i] * load(across + v * kLanes<T>);
        }
      }
    }
    HINGEMIX_UNROLL for (int i = 0; i < kProductRows; ++i) {
      HINGEMIX_UNROLL for (int v = 0; v < V; ++v) {
        const Index j = left + v * kLanes<T>;
        if (top + i < d) add_lanes<T>(component.second + (top + i) * d + j, sums[i][v], d - j);
      }
    }
  }

  const Tile<T>& tile_;
  const Form form_;
  const Index d_, padded_;
  Buffer<T> scaled_;
  const T* rows_[kTileRows<T>];
  T responsibilities_[kTileRows<T>] = {};
};

}  // namespace hingemix::mixture
