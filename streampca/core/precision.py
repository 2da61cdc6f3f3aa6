"""The promised accuracy, and the rounding errors that it is compared with."""

TOLERANCE = 1e-9  # the relative error that a retained variance may have
SINGLE_TOLERANCE = 1e-6  # the same where every feature is float32 or float16, which hold about 7 digits at most
SINGLE_SHIFT_ERROR = 2e-7  # subtracting a mean in float32 may round every copy of a value alike, which no probe sees
EPSILON = 2.0**-53  # the unit roundoff of float64
# Forming a Gram matrix G is taken to move the eigenvalue with axis v by up to this times (Σ |vⱼ| √Gⱼⱼ)². The factor 64
# allows for rounding that accumulates over long sums.
GRAM_ERROR = 64 * EPSILON
