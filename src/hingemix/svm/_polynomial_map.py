"""The exact feature space of the polynomial kernel.

With z(x) = (√coef0, √γ x), the kernel (γ aᵀb + coef0)ᵖ is (z(a)ᵀz(b))ᵖ. The multinomial theorem
expands that into one product for each monomial zᵅ of degree p, so the features are
√(p! / α₁! α₂! …) zᵅ. In dictionary order of z they are sorted by their degree in x.
"""

import math
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from itertools import combinations_with_replacement
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix._compute.threads import Workers, checkpoint, spans
from hingemix._progress import progress_bar
from hingemix._validation import all_or_nothing, check_features

MAX_DEGREE = 1000
MAX_OUTPUT_FEATURES = 5_000_000
MAX_OUTPUT_VALUES = 500_000_000
_VALUES_PER_TASK = 1 << 20


class PolynomialKernelMap(TransformerMixin, BaseEstimator):
    """Features whose dot products equal the kernel ``(gamma * a @ b + coef0) ** degree``.

    A linear SVM on them is the SVM with that kernel, and has a weight for each monomial.
    Parameters that are set after a fit wait for the next one.

    Parameters
    ----------
    degree : int, default=2
        From 0 to 1,000.
    gamma : float, "scale" or "auto", default=1.0
        Not negative. "scale" is ``1 / (n_features * X.var())``, and "auto" is ``1 / n_features``.
    coef0 : float, default=0.0
        Not negative. With 0, only the monomials of the highest degree remain.
    n_jobs : int, optional
        Threads; by default, one for each core.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    gamma_ : float
        The value of ``gamma`` in use.
    n_output_features_ : int
        The dimension of the feature space.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had any.

    References
    ----------
    Schölkopf and Smola, "Learning with Kernels", MIT Press, 2002, section 2.1.

    Examples
    --------
    >>> from hingemix import PolynomialKernelMap
    >>> mapping = PolynomialKernelMap(degree=2, coef0=1)
    >>> a, b = mapping.fit_transform([[1, 2], [3, 4]])
    >>> round(float(a @ b), 6)  # (1 * 3 + 2 * 4 + 1) ** 2
    144.0
    >>> mapping.get_feature_names_out(["u", "v"]).tolist()
    ['1', '√2 u', '√2 v', 'u^2', '√2 u v', 'v^2']
    """

    def __init__(
        self,
        degree: int = 2,
        *,
        gamma: float | str = 1.0,
        coef0: float = 0.0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.n_jobs = n_jobs
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Count the features, and refuse a space of more than five million.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. Their values matter only for ``gamma="scale"``.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted map. If the call fails, the map stays as it was.
        """
        self._check_parameters()
        rows = check_features(self, X, reset=True)
        count = _count_monomials(rows.shape[1] + bool(self.coef0), self.degree)
        if count > MAX_OUTPUT_FEATURES:
            size = f"{count:,}" if count < 10**15 else f"about 1e{math.log10(count):.0f}"
            raise ValueError(
                f"The feature space is too large: degree {self.degree} on {rows.shape[1]:,} "
                f"columns has {size} features, and the limit is {MAX_OUTPUT_FEATURES:,}. "
                'SVC(kernel="poly") fits the same model without building them.'
            )
        self.gamma_ = _resolve_gamma(self.gamma, rows)
        self.n_output_features_ = count
        # Parameters that are set later wait for the next fit.
        self._degree, self._coef0 = self.degree, self.coef0
        return self

    def transform(self, X: ArrayLike) -> Matrix:
        """The features of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray or sparse matrix of shape (n_samples, n_output_features_)
            CSR for sparse ``X``. float32 for float32 ``X``, and otherwise float64.
        """
        check_is_fitted(self)
        rows = check_features(self, X, reset=False)
        dtype = np.float32 if rows.dtype == np.float32 else np.float64
        if sparse.issparse(rows):
            return type(rows)(self._transform_sparse(rows, dtype))
        _check_output_size(len(rows) * self.n_output_features_)
        features = np.empty((len(rows), self.n_output_features_), dtype)
        with (
            Workers(self.n_jobs) as workers,
            progress_bar(self.verbose, "Mapping", len(rows)) as advance,
        ):

            def fill(span: slice) -> None:
                features[span] = self._features(rows[span], dtype)
                advance(span.stop - span.start)

            workers.map(fill, _tasks(*features.shape))
        return features

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray:
        """A name for each feature, with its factor: ``1``, ``√2 x0``, ``x0^2``, ``√2 x0 x1``.

        Parameters
        ----------
        input_features : array-like of shape (n_features,), default=None
            Names for the columns of ``X``. By default those of the fit, or ``x0``, ``x1``, ...

        Returns
        -------
        ndarray of shape (n_output_features_,)
            The names, in the order of the features.
        """
        check_is_fitted(self)
        columns = self._input_names(input_features)
        # Position -1 is the constant coordinate.
        positions = range(-bool(self._coef0), len(columns))
        monomials = combinations_with_replacement(positions, self._degree)
        return np.array([self._name(Counter(each), columns) for each in monomials], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _check_parameters(self) -> None:
        if not (isinstance(self.degree, Integral) and 0 <= self.degree <= MAX_DEGREE):
            raise ValueError(
                f"degree must be an integer from 0 to {MAX_DEGREE:,}; got {self.degree!r}."
            )
        if not (_is_non_negative(self.gamma) or self.gamma in ("scale", "auto")):
            raise ValueError(
                f'gamma must be "scale", "auto" or a finite number ≥ 0; got {self.gamma!r}.'
            )
        if not _is_non_negative(self.coef0):
            raise ValueError(
                f"coef0 must be a finite number ≥ 0; got {self.coef0!r}. "
                "With a negative one the kernel has no real feature space."
            )

    def _features(self, block: NDArray, dtype: type) -> NDArray:
        z = math.sqrt(self.gamma_) * block.astype(np.float64)
        if self._coef0:
            z = np.insert(z, 0, math.sqrt(self._coef0), axis=1)
        features = np.ones((len(z), 1))
        with np.errstate(over="ignore", invalid="ignore"):
            for first, rest, factor in _growth_steps(z.shape[1], self._degree):
                features = features.take(rest, axis=1)
                features *= z.take(first, axis=1)
                features *= factor
            features = features.astype(dtype, copy=False)
        if not np.isfinite(features).all():
            raise ValueError(
                f"Features of degree {self._degree} overflow {features.dtype}: X has values up to "
                f"{np.abs(block).max(initial=0):g}. Scale X, or lower gamma, coef0 or degree."
            )
        return features

    def _transform_sparse(self, rows: Matrix, dtype: type) -> Matrix:
        """Rows with equally many entries form a dense block, which is mapped like any other."""
        constant, lengths = int(bool(self._coef0)), np.diff(rows.indptr)
        distinct, group = np.unique(lengths, return_inverse=True)
        widths = np.array([_count_monomials(n + constant, self._degree) for n in distinct])
        indptr = np.concatenate([[0], np.cumsum(widths[group])])
        _check_output_size(int(indptr[-1]))
        data, indices = np.empty(indptr[-1], dtype), np.empty(indptr[-1], np.int32)
        with (
            Workers(self.n_jobs) as workers,
            progress_bar(self.verbose, "Mapping", len(lengths)) as advance,
        ):

            def fill(members: Indices) -> None:
                source = rows.indptr[members, None] + np.arange(lengths[members[0]])
                target = indptr[members, None] + np.arange(widths[group[members[0]]])
                data[target] = self._features(rows.data[source], dtype)
                columns = np.pad(rows.indices[source] + constant, [(0, 0), (constant, 0)])
                indices[target] = _positions(columns, rows.shape[1] + constant, self._degree)
                advance(len(members))

            groups = [np.flatnonzero(lengths == length) for length in distinct]
            pairs = zip(groups, widths, strict=True)
            workers.map(fill, [g[span] for g, width in pairs for span in _tasks(len(g), width)])
        shape = (len(lengths), self.n_output_features_)
        return sparse.csr_array((data, indices, indptr.astype(np.int32)), shape=shape)

    def _input_names(self, given: Any) -> list[str]:
        known = getattr(self, "feature_names_in_", None)
        if given is None:
            return [f"x{i}" for i in range(self.n_features_in_)] if known is None else list(known)
        if known is not None and not np.array_equal(given, known):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(given) != self.n_features_in_:
            raise ValueError(
                "input_features should have length equal to the number of features "
                f"({self.n_features_in_}); got {len(given)}."
            )
        return [str(name) for name in given]

    def _name(self, powers: Counter, columns: list[str]) -> str:
        ways = math.factorial(self._degree) // math.prod(map(math.factorial, powers.values()))
        constant = powers.pop(-1, 0)
        # Decimal, because a factor's square can be beyond the range of a float.
        square = ways * _power(self._coef0, constant) * _power(self.gamma_, self._degree - constant)
        terms = [columns[i] if n == 1 else f"{columns[i]}^{n}" for i, n in powers.items()]
        if square != 1 or not terms:
            terms.insert(0, _format_root(square))
        return " ".join(terms)


def _power(base: float, exponent: int) -> Decimal:
    return Decimal(str(float(base))) ** int(exponent) if exponent else Decimal(1)


def _format_root(square: Decimal) -> str:
    root = square.sqrt().normalize()
    short = len(root.as_tuple().digits) <= 4
    return f"{float(root):g}" if short or not 1e-4 < square < 1e6 else f"√{float(square):g}"


def _is_non_negative(value: Any) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf


def _resolve_gamma(gamma: float | str, X: Matrix) -> float:
    if gamma == "auto":
        return 1 / X.shape[1]
    if gamma != "scale":
        return float(gamma)
    values, size = X.data if sparse.issparse(X) else X, math.prod(X.shape)
    mean = values.sum(dtype=np.float64) / size
    variance = (np.square(values - mean).sum() + (size - values.size) * mean**2) / size
    return float(1 / (X.shape[1] * variance)) if variance else 1.0


def _check_output_size(n_values: int) -> None:
    if n_values > MAX_OUTPUT_VALUES:
        raise ValueError(
            f"The result is too large: {n_values:,} values, and the limit is "
            f'{MAX_OUTPUT_VALUES:,}. Transform fewer rows at a time, or use SVC(kernel="poly").'
        )


def _tasks(n_rows: int, width: int) -> list[slice]:
    return spans(n_rows, max(4, _VALUES_PER_TASK // max(1, width)))


def _count_monomials(n_variables: int, degree: int) -> int:
    return math.comb(int(n_variables) + int(degree) - 1, degree) if degree else 1


def _growth_steps(n_variables: int, degree: int) -> Iterator[tuple[Indices, Indices, Floats]]:
    """For each degree in turn, how its features come from those of the degree below.

    A monomial is its ``first`` variable times the monomial at position ``rest`` below. The root
    of the multinomial coefficient grows by ``factor``, so no factorial is ever formed.
    """
    first, power = np.array([n_variables]), np.array([0])
    for step in range(1, degree + 1):
        checkpoint()
        # Variable j may go before the monomials that start at j or later: a tail of the list.
        tails = len(first) - np.searchsorted(first, np.arange(n_variables))
        rest = np.arange(tails.sum()) - np.repeat(np.cumsum(tails) - len(first), tails)
        grown = np.repeat(np.arange(n_variables), tails)
        first, power = grown, np.where(first[rest] == grown, power[rest] + 1, 1)
        yield first, rest, np.sqrt(step / power)


def _positions(columns: Indices, n_variables: int, degree: int) -> Indices:
    """Where the monomials of each row's ``columns`` stand among those of all variables."""
    positions = np.zeros((len(columns), 1), np.int64)
    tails = np.ones(n_variables, np.int64)
    for first, rest, _ in _growth_steps(columns.shape[1], degree):
        shift = np.cumsum(tails) - tails[0]
        positions = positions[:, rest] + shift[columns[:, first]]
        tails = np.cumsum(tails[::-1])[::-1]
    return positions
