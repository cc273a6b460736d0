"""LIBSVM's model text, as ``svm-predict`` reads it.

Its layout is that of svm/_kernel/model.py, with no change of sign for two classes, and with
rho as minus the intercept.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.rows import Floats
from hingemix.io._export.parts import LINEAR, Parts, dense, linear_function
from hingemix.svm import MAX_CLASSES, Kernel, KernelMachine, class_pairs

_TYPES = {
    "SVC": "c_svc",
    "NuSVC": "nu_svc",
    "SVR": "epsilon_svr",
    "NuSVR": "nu_svr",
    "OneClassSVM": "one_class",
    "NystroemSVC": "c_svc",
    "NystroemSVR": "epsilon_svr",
}


@dataclass(frozen=True)
class _Machine:
    svm_type: str
    #: None for a precomputed kernel.
    kernel: Kernel | None
    vectors: Any
    #: A row for each support vector.
    coefficients: Floats
    intercepts: Floats
    #: What only classifiers have: label, probA, probB and nr_sv.
    by_class: dict[str, Any] = field(default_factory=dict)


def libsvm_lines(parts: Parts) -> Iterable[str]:
    """The lines of the file. A model that it cannot hold is refused before the first."""
    if isinstance(parts.estimator, LINEAR):
        machine = _of_linear(parts)
    elif isinstance(parts.estimator, KernelMachine):
        machine = _of_kernel(parts)
    else:
        raise ValueError(f"LIBSVM's format holds no {parts.name}. End the name in .onnx instead.")
    return chain(_header(machine), _support_vectors(machine, parts.first_index))


def _of_linear(parts: Parts) -> _Machine:
    weights, intercepts = linear_function(parts.estimator)
    weights = weights / parts.divisors
    intercepts, kernel = intercepts - weights @ parts.offsets, Kernel("linear")
    if not hasattr(parts.estimator, "classes_"):
        return _Machine("epsilon_svr", kernel, weights, np.ones((1, 1)), intercepts)
    if len(weights) == 1:
        weights, intercepts = np.vstack([0 * weights, weights]), np.append(0, intercepts)
    if (count := len(weights)) > MAX_CLASSES:
        raise ValueError(f"{count:,} classes make too many pairs for LIBSVM. Export to ONNX.")
    # The highest score wins all its pairs if each class's weights are its one support vector.
    # LIBSVM gives a tie to the later class and we to the earlier, so the order is reversed.
    first, second = class_pairs(count).T
    signs = np.where(np.arange(count - 1) >= np.arange(count)[:, None], 1.0, -1.0)
    by_class = {"label": _labels(parts.estimator.classes_)[::-1], "nr_sv": [1] * count}
    differences = intercepts[::-1][first] - intercepts[::-1][second]
    return _Machine("c_svc", kernel, weights[::-1], signs, differences, by_class)


def _of_kernel(parts: Parts) -> _Machine:
    estimator, model = parts.estimator, parts.estimator._model
    kernel = model.kernel if isinstance(model.kernel, Kernel) else None
    vectors, coefficients = model.vectors[model.vector_rows], model.dense_coefficients.T
    intercepts = getattr(estimator, "_exported_intercept", model.intercepts)
    machine = _Machine(_TYPES[parts.name], kernel, vectors, coefficients, intercepts)
    if parts.offsets.any() or (parts.divisors != 1).any():
        machine = _on_raw_features(machine, parts)
    return _with_classes(machine, estimator) if hasattr(estimator, "classes_") else machine


def _on_raw_features(machine: _Machine, parts: Parts) -> _Machine:
    """The format has no place for scaling, but some kernels can absorb it exactly."""
    kernel, offsets, divisors = machine.kernel, parts.offsets, parts.divisors
    if kernel is None:
        raise ValueError("LIBSVM's format has no place for the scaling of a precomputed kernel.")
    name, takes_distances = kernel.name, kernel.definition.takes_distances
    if takes_distances and (divisors == divisors[0]).all():
        vectors = machine.vectors.astype(np.float64) * divisors[0]
        kernel = replace(kernel, gamma=kernel.gamma / divisors[0] ** 2)
        vectors = dense(vectors) + offsets if offsets.any() else vectors
        return replace(machine, vectors=vectors, kernel=kernel)
    if name == "linear" or not (takes_distances or offsets.any()):
        vectors = machine.vectors @ sparse.diags_array(1 / divisors)
        shifts = parts.estimator._model.coefficient_matrix() @ (vectors @ offsets)
        return replace(machine, vectors=vectors, intercepts=machine.intercepts - shifts)
    raise ValueError(
        f"LIBSVM's format has no place for this model's scaling, and the {name} kernel cannot "
        "absorb it. End the name in .onnx, or scale with svm-scale and fit without --scale."
    )


def _with_classes(machine: _Machine, model: Any) -> _Machine:
    """Classes that had no weight are left out, since they are never predicted."""
    live, count = model._model.has_weight, len(model.classes_)
    live_pairs = live[class_pairs(count)].all(axis=1)
    by_class = {"label": _labels(model.classes_[live])}
    if model.probability and len(model.probA_):
        by_class |= {"probA": model.probA_[live_pairs], "probB": model.probB_[live_pairs]}
    by_class["nr_sv"] = model.n_support_[live]
    own = np.repeat(np.arange(count), model.n_support_)
    opponents = np.arange(count - 1) + (np.arange(count - 1) >= own[:, None])
    coefficients = machine.coefficients[live[opponents]].reshape(len(own), live.sum() - 1)
    return replace(
        machine,
        coefficients=model._model.sign * coefficients,
        intercepts=model._model.sign * machine.intercepts[live_pairs],
        by_class=by_class,
    )


def _labels(classes: NDArray) -> Any:
    for label in classes.tolist():
        if not (isinstance(label, Real) and label % 1 == 0 and abs(float(label)) < 2**31):
            raise ValueError(
                f"LIBSVM's labels are 32-bit integers, and this model has the label {label!r}. "
                "End the name in .onnx, which keeps labels as they are."
            )
    return [int(label) for label in classes]


def _header(machine: _Machine) -> Iterator[str]:
    kernel = machine.kernel
    names = kernel.definition.parameters if kernel else ()
    lines = {
        "svm_type": machine.svm_type,
        "kernel_type": kernel.definition.libsvm_name if kernel else "precomputed",
        **{name: getattr(kernel, name) for name in names},
        "nr_class": len(machine.by_class.get("label", range(2))),
        "total_sv": len(machine.coefficients),
        "rho": -machine.intercepts,
        **machine.by_class,
    }
    for name, values in lines.items():
        yield " ".join(map(str, [name, *np.atleast_1d(values).tolist()])) + "\n"
    yield "SV\n"


def _support_vectors(machine: _Machine, first_index: int) -> Iterator[str]:
    if machine.kernel is None:
        # Feature 0 names a training row, counting from 1.
        vectors, first_index = sparse.csr_array(machine.vectors[:, None] + 1), 0
    else:
        vectors = sparse.csr_array(machine.vectors).sorted_indices()
    for k, coefficients in enumerate(machine.coefficients):
        span = slice(*vectors.indptr[k : k + 2])
        cells = zip(vectors.indices[span].tolist(), vectors.data[span].tolist(), strict=True)
        pairs = (f"{index + first_index}:{value}" for index, value in cells)
        yield " ".join([*map(str, coefficients.tolist()), *pairs]) + " \n"
