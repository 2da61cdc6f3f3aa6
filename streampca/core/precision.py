"""The accuracy that is promised, and the rounding errors that it is weighed against."""

TOLERANCE = 1e-9  # the relative error that a retained variance may have
SINGLE_TOLERANCE = 1e-6  # where every feature is float32
EPSILON = 2.0**-53
GRAM_ERROR = 64 * EPSILON  # per unit of a component's squared reach
