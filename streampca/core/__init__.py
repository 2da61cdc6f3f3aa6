"""The mathematics, on NumPy and SciPy only: summarise blocks of rows, merge the summaries, solve for a model.

Throughout, n counts rows, d features and k components. The scatter matrix of rows X with weights W and mean μ is G = (X
− μ)ᵀW(X − μ): their covariance matrix before it is divided by n − 1.

Imports go one way: `solve` → `model` → `summary` → `factors`, `grouping`, `precision`.
"""
