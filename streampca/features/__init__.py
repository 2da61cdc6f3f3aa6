"""From a part's columns to blocks: which columns are features, and how their values are prepared."""
