"""The one fit: a survey of the input, a plan, and its execution. The commands and the estimator both call it."""
