# A Dask cluster of processes on this machine, started for the run and closed after it.
# Threads are quicker on one machine. This is for rehearsing a cluster.
workers: 2
memory: 1500MB   # for each worker, a little under its memory_limit
cluster:
  class: distributed.LocalCluster
  options:
    threads_per_worker: 1
    memory_limit: 2GB
