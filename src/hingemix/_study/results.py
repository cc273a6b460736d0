"""A study as the plain data of ``results.json``, which docs/study.md describes."""

from dataclasses import asdict
from typing import Any

import numpy as np

from hingemix._compute.native import level
from hingemix._study.experiment import Comparison, Study
from hingemix._versions import versions


def results(study: Study) -> dict[str, Any]:
    settings, splits, curve = study.settings, study.splits, study.curve
    return {
        "classes": splits.classes,
        "best_lambda": study.best_lambda,
        "train_accuracy": curve.train_accuracy[-1],
        "test_accuracy": curve.test_accuracy[-1],
        "lambdas": settings.grid,
        "validation_errors": study.validation_errors,
        "objective": curve.objective[-1],
        "optimum": _optimum(study.comparison) if study.comparison else None,
        "epochs": settings.epochs,
        "search_epochs": settings.epochs_per_lambda,
        "scale": settings.scale.value,
        "seed": settings.seed,
        "n_features": splits.train.X.shape[1],
        "splits": {
            name: {
                "rows": len(part),
                "source": part.source,
                "class_counts": np.bincount(part.codes, minlength=len(splits.classes)),
            }
            for name, part in splits.parts.items()
        },
        "confusion_matrix": study.confusion,
        "curves": asdict(curve),
        "versions": versions(),
        "instruction_set": level(),
    }


def _optimum(comparison: Comparison) -> dict[str, Any]:
    optimum = comparison.optimum
    return {
        "converged": optimum.converged,
        "lower_bound": optimum.lower,
        "upper_bound": optimum.upper,
        "excess_at_least": comparison.excess[0],
        "excess_at_most": comparison.excess[1],
        "distance": comparison.distance,
        "test_accuracy": comparison.test_accuracy,
        "seconds": optimum.seconds,
    }
