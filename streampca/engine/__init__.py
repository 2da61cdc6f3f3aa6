"""All that knows Dask: the fold, the map, the memory budget and clusters."""
