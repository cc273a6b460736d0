"""Puts the rows where a fit will read them: in memory, in their file, or on the cluster."""

from typing import Any

import numpy as np

from hingemix._compute.executor import chosen_client
from hingemix._compute.stored import StoredArray
from hingemix.cli._fit_plan import Plan
from hingemix.cli._output import print_notes
from hingemix.io import Preparation, PreparedModel, Split
from hingemix.mixture import GaussianMixture
from hingemix.svm import LinearSVC, OneVsOneClassifier


def check_streamable(kind: str | None, *, has_many_fits: bool) -> None:
    if kind not in ("linear-svc", "pegasos", "mixture") or has_many_fits:
        raise ValueError(
            "--stream needs --model linear-svc, pegasos or mixture, without --tune or --bag."
        )


def training_rows(plan: Plan, preparation: Preparation, split: Split) -> Any:
    """The features to fit: in memory, in their file, or on the cluster if it can use them."""
    estimator, is_alone = plan.estimator, plan.search is None and plan.ensemble is None
    X = PreparedModel(estimator, preparation).transform(split)
    if chosen_client() is None or not is_alone:
        return X
    if isinstance(estimator, LinearSVC | GaussianMixture):
        return on_workers(X)
    if not (isinstance(estimator, OneVsOneClassifier) and len(np.unique(np.asarray(split.y))) > 2):
        print_notes(["This fit cannot be divided, so it runs here and not on the cluster."])
    return X


def on_workers(X: Any) -> Any:
    """``X`` as a Dask array if a cluster was named. The workers read a streamed file themselves."""
    if (client := chosen_client()) is None:
        return X
    if isinstance(X, StoredArray):
        return X.to_dask()
    import dask.array as da

    length = -(-X.shape[0] // max(1, sum(client.nthreads().values())))
    return da.from_array(X, chunks=(length, -1), name=False, asarray=False)
