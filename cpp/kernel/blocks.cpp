// Kernel blocks, a tile at a time. Each tile is finished and used while it is still in cache.
#include <nanobind/stl/string_view.h>

#include "kernel/byte_columns.hpp"
#include "kernel/direct_columns.hpp"
#include "kernel/float_columns.hpp"
#include "kernel/function.hpp"
#include "kernel/indices.hpp"
#include "kernel/paired_columns.hpp"
#include "kernel/rbf_sums.hpp"
#include "kernel/sparse_columns.hpp"
#include "kernel/squared_losses.hpp"
#include "kernel/weights.hpp"

namespace hingemix {
namespace {

// The block between any rows and a fixed list of columns, which is packed once.
template <class Columns>
class KernelColumns {
  using T = typename Columns::Value;
  static constexpr int kRows = Columns::kRows, kWidth = Columns::kWidth;
  static_assert(kStripRows % kRows == 0);

 public:
  KernelColumns(const Rows& source, Vector<const Index> columns, Vector<const double> centre,
                KernelFunction function)
      : count_(columns.size()),
        n_features_(source.n_columns()),
        function_(function),
        columns_(source, checked(columns, source.n_rows()), centre.data()) {}

  // out[slots[i], offset + j] = K(rows[i], column j), rounded to Out
  template <class Out>
  void fill(const Rows& source, Vector<const Index> rows, Matrix<Out> out,
            Vector<const Index> slots, Index offset) const {
    const RowList targets = checked(slots, out.shape(0));
    const Index stride = out.shape(1), n_rows = rows.size();
    require(slots.size() == rows.size() && offset >= 0 && offset + count_ <= stride,
            "shapes differ");
    const auto write = [&](Index first_row, Index end_row, Index first_column, const T* tile) {
      const Index width = std::min<Index>(kWidth, count_ - first_column);
      Out* corner = out.data() + offset + first_column;
      for (Index i = first_row; i < end_row; ++i, tile += kWidth) {
        if (i + kStripRows < n_rows)
          prefetch_bytes(corner + targets[i + kStripRows] * stride, sizeof(Out[kWidth]));
        if (width == kWidth) {
          Out whole[kWidth];
          std::copy_n(tile, kWidth, whole);
          std::memcpy(corner + targets[i] * stride, whole, sizeof whole);
        } else {
          std::copy_n(tile, width, corner + targets[i] * stride);
        }
      }
    };
    sweep<kStripRows>(source, checked(rows, source.n_rows()), write);
  }

  // out[m, offset + j] += sum over i of weights[m, i] * K(rows[i], column j), in float64
  void accumulate(const Rows& source, Vector<const Index> rows, Matrix<const double> weights,
                  Matrix<double> out, Index offset) const {
    const Index n_outputs = out.shape(0), stride = out.shape(1);
    require(Index(weights.shape(0)) == n_outputs && weights.shape(1) == rows.size() &&
                offset >= 0 && offset + count_ <= stride,
            "shapes differ");
    const RowList list = checked(rows, source.n_rows());
    if constexpr (std::is_base_of_v<FloatPanels<float, Columns>, Columns>) {
      if (n_outputs == 1 && function_.kind == KernelFunction::kRbf &&
          function_.measure == Measure::kDistanceByProducts)
        return accumulate_rbf(source, list, weights.data(), out.data() + offset);
    }
    const NonZeroWeights<kRows> factors(weights);
    const auto add = [&](Index first_row, Index end_row, Index first_column, const T* strip) {
      for (Index m = 0; m < n_outputs; ++m) {
        const auto own = factors.between(m, first_row, end_row);
        add_to_panel(out.data() + m * stride + offset, first_column,
                     [&](double* sums) { add_rows(strip, first_row, own, sums); });
      }
    };
    // A taller strip spreads the reading and writing of each output's sums over more rows.
    sweep<2 * kStripRows>(source, list, add);
  }

  // A pass of a machine whose centres are the columns. A row's gradient needs its decision, which
  // needs all its kernel values. So those of `height` rows are kept until both are known.
  void add_losses(const Rows& source, Vector<const Index> rows, Index height,
                  const LossArrays& arrays) const {
    require(height > 0, "the height must be positive");
    const RowList list = checked(rows, source.n_rows());
    const Index n_rows = list.size(), stride = round_up(count_, kWidth) + kWidth;
    SquaredLosses<T> losses(arrays, count_, n_rows);
    const Buffer<T> kept(height * stride);
    std::fill_n(kept.data(), height * stride, T(0));
    const auto keep = [&](Index first_row, Index end_row, Index first_column, const T* tile) {
      for (Index i = first_row; i < end_row; ++i, tile += kWidth)
        std::memcpy(&kept[i * stride + first_column], tile, sizeof(T[kWidth]));
    };
    for (Index start = 0; start < n_rows; start += height) {
      const RowList run = list.subspan(start, std::min(height, n_rows - start));
      sweep<kStripRows>(source, run, keep);
      for (Index i = 0; i < std::ssize(run); ++i) losses.add_row(start + i, &kept[i * stride]);
    }
    losses.flush();
  }

 private:
  // `add` gets the sums of a whole panel, also where the columns end within it.
  template <class Add>
  HINGEMIX_INLINE void add_to_panel(double* out, Index first_column, Add add) const {
    const Index width = count_ - first_column;
    if (width >= kWidth) return add(out + first_column);
    double whole[kWidth] = {};
    std::copy_n(out + first_column, width, whole);
    add(whole);
    std::copy_n(whole, width, out + first_column);
  }

  // The result depends on the groups of rows, so callers cut the rows only between groups.
  __attribute__((flatten)) void accumulate_rbf(const Rows& source, RowList rows,
                                               const double* weights, double* out) const {
    static_assert(kStripRows % kRowsPerFloatSum == 0);
    alignas(kCacheLine) float strip[kStripRows * kWidth];
    for_each_block(source, rows, [&](auto& block, Index start, Index height) {
      const RbfSums sums(function_.gain, {weights + start, std::size_t(height)}, block.norms());
      for (Index column = 0; column < count_; column += kWidth) {
        block.open(column);
        add_to_panel(out, column, [&](double* panel_sums) {
          for (Index top = 0; top < height; top += kStripRows) {
            const Index bottom = std::min(height, top + kStripRows);
            for (Index row = top; row < bottom; row += kRows)
              block.tile(row, Measure::kProduct, strip + (row - top) * kWidth);
            sums.add(top, bottom, strip, columns_.norms() + column, panel_sums);
          }
        });
      }
    });
  }

  static HINGEMIX_INLINE void add_rows(const T* strip, Index first_row,
                                       std::span<const Weight> factors, double* out) {
    constexpr int lanes = kLanes<double>, n_vectors = kWidth / lanes;
    Vec<double> sums[n_vectors];
    for (int v = 0; v < n_vectors; ++v) sums[v] = load(out + v * lanes);
    for (const auto [row, factor] : factors) {
      for (int v = 0; v < n_vectors; ++v)
        sums[v] += factor * load_as<double>(strip + (row - first_row) * kWidth + v * lanes);
    }
    for (int v = 0; v < n_vectors; ++v) store(out + v * lanes, sums[v]);
  }

  // Calls use(first row, end row, first column, values) for each strip of up to kHeight rows.
  // Each column meets the rows in their given order, so no sum depends on how work is divided.
  template <int kHeight, class Use>
  void sweep(const Rows& source, RowList rows, Use use) const {
    alignas(kCacheLine) T strip[kHeight * kWidth];
    for_each_block(source, rows, [&](auto& block, Index start, Index height) {
      for (Index column = 0; column < count_; column += kWidth) {
        block.open(column);
        for (Index top = 0; top < height; top += kHeight) {
          const Index bottom = std::min(height, top + kHeight);
          compute_strip(block, top, bottom, strip);
          use(start + top, start + bottom, column, strip);
        }
      }
    });
  }

  // Calls visit(block, first row, number of rows). All blocks but the last have whole strips.
  template <class Visit>
  void for_each_block(const Rows& source, RowList rows, Visit visit) const {
    require(source.n_columns() == n_features_, "the numbers of features differ");
    const Index n_rows = rows.size(), n_blocks = n_rows / columns_.rows_per_block() + 1;
    const Index step = round_up(n_rows / n_blocks + 1, kStripRows);
    for (Index start = 0; start < n_rows; start += step) {
      const Index height = std::min(step, n_rows - start);
      typename Columns::Block block(columns_, source, rows.subspan(start, height));
      visit(block, start, height);
    }
  }

  // One call for many tiles, because with few features a tile takes little longer than a call.
  __attribute__((noinline, flatten)) void compute_strip(Columns::Block& block, Index top,
                                                        Index bottom, T* strip) const {
    const Measure measure = function_.measure;
    T* tile = strip;
    for (Index row = top; row < bottom; row += kRows, tile += kRows * kWidth)
      block.tile(row, measure, tile);
    function_.apply(strip, tile - strip);
  }

  Index count_, n_features_;
  KernelFunction function_;
  Columns columns_;
};

template <class Columns>
void bind_columns(nb::module_& module, const char* name) {
  using Bound = KernelColumns<Columns>;
  const auto exact = nb::arg().noconvert();
  nb::class_<Bound> bound(module, name);
  if constexpr (std::is_same_v<typename Columns::Value, double>) {
    bound.def("fill", &Bound::template fill<double>, nb::arg(), exact, exact, exact, nb::arg(),
              ReleaseGil());
  }
  bound
      .def(
          "__init__",
          [](Bound* self, const Rows& source, Vector<const Index> columns,
             Vector<const double> centre, KernelFunction function) {
            require(Index(centre.size()) == source.n_columns(), "the centre has the wrong length");
            nb::gil_scoped_release unlocked;
            new (self) Bound(source, columns, centre, function);
          },
          nb::arg(), exact, exact, nb::arg(), nb::keep_alive<1, 2>())
      .def("fill", &Bound::template fill<float>, nb::arg(), exact, exact, exact, nb::arg(),
           ReleaseGil())
      .def("accumulate", &Bound::accumulate, nb::arg(), exact, exact, exact, nb::arg(),
           ReleaseGil())
      .def("add_losses", &Bound::add_losses, nb::arg(), exact, nb::arg(), nb::arg(), ReleaseGil());
}

// The same pass over kernel values that the caller's function has computed.
void add_stored_losses(Matrix<const double> kernel, const LossArrays& arrays) {
  const Index n_rows = kernel.shape(0), n_centres = kernel.shape(1);
  SquaredLosses<double> losses(arrays, n_centres, n_rows);
  std::vector<double> row(n_centres + kLanes<double>);
  for (Index i = 0; i < n_rows; ++i) {
    std::copy_n(kernel.data() + i * n_centres, n_centres, row.data());
    losses.add_row(i, row.data());
  }
  losses.flush();
}

template <class T>
void apply_function(const KernelFunction& function, Vector<const T> values, Vector<T> out) {
  require(values.size() == out.size(), "lengths differ");
  constexpr Index stretch = 1024;
  alignas(kCacheLine) T piece[stretch] = {};
  for (Index start = 0; start < Index(out.size()); start += stretch) {
    const Index count = std::min<Index>(stretch, out.size() - start);
    std::copy_n(values.data() + start, count, piece);
    function.apply(piece, round_up(count, kLanes<T>));
    std::copy_n(piece, count, out.data() + start);
  }
}

const Bindings bindings([](nb::module_& module) {
  const auto exact = nb::arg().noconvert();
  nb::class_<KernelFunction>(module, "KernelFunction")
      .def("__init__",
           [](KernelFunction* self, std::string_view name, bool takes_distances,
              bool by_differences, double gain, double offset, int degree) {
             const Measure distance =
                 by_differences ? Measure::kDistanceByDifferences : Measure::kDistanceByProducts;
             const Measure measure = takes_distances ? distance : Measure::kProduct;
             new (self)
                 KernelFunction{KernelFunction::kind_named(name), measure, gain, offset, degree};
           })
      .def("apply", &apply_function<float>, exact, exact, ReleaseGil())
      .def("apply", &apply_function<double>, exact, exact, ReleaseGil());
  nb::class_<LossArrays>(module, "LossArrays")
      .def(nb::init<Matrix<const double>, Vector<const double>, Vector<const Index>, double,
                    Vector<const double>, Vector<const double>, Vector<double>, Vector<double>,
                    Vector<bool>>(),
           exact, exact, exact, nb::arg(), exact, exact, exact, exact, exact);
  module.def("add_stored_losses", &add_stored_losses, exact, nb::arg(), ReleaseGil());
  module.attr("MAX_BYTE_FEATURES") = kMaxByteFeatures;
  bind_columns<ByteColumns<float>>(module, "ByteColumns32");
  bind_columns<ByteColumns<double>>(module, "ByteColumns64");
  bind_columns<DirectColumns>(module, "DirectColumns64");
  bind_columns<FloatColumns<float>>(module, "FloatColumns32");
  bind_columns<FloatColumns<double>>(module, "FloatColumns64");
  bind_columns<PairedColumns<float>>(module, "PairedColumns32");
  bind_columns<PairedColumns<double>>(module, "PairedColumns64");
  bind_columns<SparseColumns<float>>(module, "SparseColumns32");
  bind_columns<SparseColumns<double>>(module, "SparseColumns64");
});

}  // namespace
}  // namespace hingemix
