"""The Python front: a scikit-learn estimator, and `run`."""
