# Untried on a real cluster.
# Submits SLURM jobs for the run, and cancels them after it. Needs streampca[jobqueue].
# The input, the store and this Python environment must be on a file system that the nodes share.
workers: 8          # one in each job, since `processes` is 1
memory: 12GB        # for each worker, a little under the job's
worker_timeout: 2h  # jobs may wait in the queue
cluster:
  class: dask_jobqueue.SLURMCluster
  options:
    cores: 8
    processes: 1
    memory: 16GB
    walltime: "02:00:00"
    # queue: normal
    # account: my-project
    # interface: ib0
    scheduler_options:
      dashboard_address: 127.0.0.1:0
