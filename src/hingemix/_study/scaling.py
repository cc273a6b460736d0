"""Rescales the features, when asked to, by statistics of the training rows alone."""

from dataclasses import replace

from hingemix._scaling import Scale, apply_scaling, learn_scaling
from hingemix._study.splits import Splits


def rescale(splits: Splits, scale: Scale) -> tuple[Splits, str]:
    """The scaled splits, and a sentence that says what was done to them."""
    X = splits.train.X
    offsets, divisors = learn_scaling(X, scale)
    if divisors is None:
        low, high = float(X.min()), float(X.max())
        return splits, f"The features are used as they are, with values from {low:g} to {high:g}."
    # ``search`` may be ``train`` itself, and is then scaled only once.
    new = {
        part: replace(part, X=apply_scaling(part.X, offsets, divisors))
        for part in set(splits.parts.values())
    }
    scaled = Splits(splits.classes, **{name: new[part] for name, part in splits.parts.items()})
    centred = "" if offsets is None else "centred and "
    return scaled, {
        Scale.standard: f"Each feature was {centred}divided by its deviation "
        "over the training rows.",
        Scale.range: f"Each feature was {centred}scaled to lie within ±1 over the training rows.",
        Scale.max: f"All features were divided by {divisors[0]:g}, their largest absolute value "
        "in training.",
    }[scale]
