"""From a table's raw columns to a model's features and answers. See docs/tables.md.

`TableModel` is the estimator. What it learns is a ``PreparedModel``, which commands use directly::

    preparation = Preparation.learn(dataset)
    model = fit_prepared(estimator, preparation, dataset.train)
    held_out = cross_validate(model, dataset.train, folds)
"""
