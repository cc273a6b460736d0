// The two hot loops of exact Shapley values for an RBF kernel. svm/_shapley.py has the method.
#include <algorithm>

#include "binding.hpp"
#include "buffer.hpp"
#include "simd.hpp"

namespace hingemix {
namespace {

template <class T>
using Cube = nb::ndarray<T, nb::ndim<3>, nb::c_contig, nb::device::cpu>;

// Rows in canonical CSR form.
struct Compressed {
  const double* values;
  const Index *columns, *starts;
  Index count;

  Compressed(Vector<const double> data, Vector<const Index> indices, Vector<const Index> indptr,
             Index width)
      : values(data.data()),
        columns(indices.data()),
        starts(indptr.data()),
        count(Index(indptr.size()) - 1) {
    require(count >= 0 && starts[0] == 0 && std::is_sorted(starts, starts + count + 1) &&
                starts[count] <= Index(std::min(data.size(), indices.size())),
            "the rows' offsets are invalid");
    require(std::all_of(columns, columns + starts[count],
                        [width](Index j) { return 0 <= j && j < width; }),
            "a column is out of range");
  }
};

// out[i, p, s] is the squared distance from row i to vector s, over the columns of player p.
// It is a sum of squared differences, so a large offset costs no digits.
void player_distances(Vector<const double> row_data, Vector<const Index> row_indices,
                      Vector<const Index> row_indptr, Vector<const double> vector_data,
                      Vector<const Index> vector_indices, Vector<const Index> vector_indptr,
                      Vector<const Index> players, Cube<double> out) {
  const Index width = players.size(), n_players = out.shape(1);
  const Compressed rows(row_data, row_indices, row_indptr, width);
  const Compressed vectors(vector_data, vector_indices, vector_indptr, width);
  const Index* player = players.data();
  require(Index(out.shape(0)) == rows.count && Index(out.shape(2)) == vectors.count,
          "shapes differ");
  require(std::all_of(player, player + width, [&](Index p) { return 0 <= p && p < n_players; }),
          "a player is out of range");
  std::fill_n(out.data(), out.size(), 0.0);
  for (Index i = 0; i < rows.count; ++i)
    for (Index s = 0; s < vectors.count; ++s) {
      double* sums = out.data() + i * n_players * vectors.count + s;
      Index x = rows.starts[i], v = vectors.starts[s];
      const Index x_end = rows.starts[i + 1], v_end = vectors.starts[s + 1];
      while (x < x_end || v < v_end) {
        const Index x_column = x < x_end ? rows.columns[x] : width;
        const Index v_column = v < v_end ? vectors.columns[v] : width;
        const Index column = std::min(x_column, v_column);
        const double difference = (x_column == column ? rows.values[x++] : 0.0) -
                                  (v_column == column ? vectors.values[v++] : 0.0);
        sums[player[column] * vectors.count] += difference * difference;
      }
    }
}

// This many nodes go side by side, so that no product waits for the one before it.
constexpr int kNodes = 4;
using Lanes = Vec<double>;

// sums[j] += (a[j] − b[j]) Σ weight × Π over k ≠ j of (b[k] + node × (a[k] − b[k])).
// Products from the left and from the right need no division, so a factor may be zero.
HINGEMIX_INLINE void add_nodes(const Lanes* a, const Lanes* b, Index n_players, const double* nodes,
                               const double* weights, Lanes* before, Lanes* sums) {
  Lanes node[kNodes], product[kNodes];
  for (int q = 0; q < kNodes; ++q) node[q] = broadcast(nodes[q]), product[q] = broadcast(1.0);
  for (Index j = 0; j < n_players; ++j) {
    const Lanes start = b[j], step = a[j] - start;
    for (int q = 0; q < kNodes; ++q) {
      before[j * kNodes + q] = product[q];
      product[q] *= start + node[q] * step;
    }
  }
  for (int q = 0; q < kNodes; ++q) product[q] = broadcast(weights[q]);
  for (Index j = n_players; j-- > 0;) {
    const Lanes start = b[j], step = a[j] - start;
    Lanes integral{};
    for (int q = 0; q < kNodes; ++q) {
      integral += before[j * kNodes + q] * product[q];
      product[q] *= start + node[q] * step;
    }
    sums[j] += step * integral;
  }
}

// The factors are indexed by row, player and support vector. out[i, j, s] is player j's Shapley
// value in the kernel of row i and vector s, summed over the background.
void kernel_shapley_values(Cube<const double> row_factors, Cube<const double> background_factors,
                           Vector<const double> nodes, Vector<const double> weights,
                           Cube<double> out) {
  const Index n_rows = out.shape(0), n_players = out.shape(1), n_vectors = out.shape(2);
  const Index n_background = background_factors.shape(0), n_nodes = nodes.size();
  for (const auto& factors : {row_factors, background_factors})
    require(Index(factors.shape(1)) == n_players && Index(factors.shape(2)) == n_vectors,
            "shapes differ");
  require(Index(row_factors.shape(0)) == n_rows, "shapes differ");
  require(n_nodes % kNodes == 0 && Index(weights.size()) == n_nodes, "nodes come in fours");
  const Buffer<Lanes> a(n_players), b(n_background * n_players), sums(n_players);
  const Buffer<Lanes> before(n_players * kNodes);
  for (Index first = 0; first < n_vectors; first += kLanes<double>) {
    const Index count = std::min<Index>(kLanes<double>, n_vectors - first);
    const auto pack = [&](const double* lines, Index n_lines, Lanes* packed) {
      for (Index k = 0; k < n_lines; ++k) {
        const double* line = lines + k * n_vectors + first;
        packed[k] = Lanes{};
        if (count == kLanes<double>)
          packed[k] = load(line);
        else
          for (Index lane = 0; lane < count; ++lane) packed[k][lane] = line[lane];
      }
    };
    pack(background_factors.data(), n_background * n_players, b.data());
    for (Index i = 0; i < n_rows; ++i) {
      pack(row_factors.data() + i * n_players * n_vectors, n_players, a.data());
      std::fill_n(sums.data(), n_players, Lanes{});
      for (Index z = 0; z < n_background; ++z)
        for (Index q = 0; q < n_nodes; q += kNodes)
          add_nodes(a.data(), b.data() + z * n_players, n_players, nodes.data() + q,
                    weights.data() + q, before.data(), sums.data());
      for (Index j = 0; j < n_players; ++j)
        for (Index lane = 0; lane < count; ++lane)
          out.data()[(i * n_players + j) * n_vectors + first + lane] = sums[j][lane];
    }
  }
}

const Bindings bindings([](nb::module_& module) {
  const auto any = nb::arg();
  const auto exact = nb::arg().noconvert();
  module.attr("SHAPLEY_NODES") = kNodes;
  module.def("player_distances", &player_distances, any, any, any, any, any, any, any, exact,
             ReleaseGil());
  module.def("kernel_shapley_values", &kernel_shapley_values, any, any, any, any, exact,
             ReleaseGil());
});

}  // namespace
}  // namespace hingemix
