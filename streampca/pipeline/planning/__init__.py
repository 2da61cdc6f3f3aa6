"""From settings, a store and its input to a plan, before any row is fitted."""
