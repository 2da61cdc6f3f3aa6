# A Dask cluster that is already running. Its scheduler and workers need this version of streampca,
# and its workers must see the input and the store at the same paths or URLs as this machine.
scheduler: ${DASK_SCHEDULER_ADDRESS:-tcp://127.0.0.1:8786}
worker_timeout: 2m

# For a tls:// address:
# tls:
#   ca_file: ~/.dask/ca.pem
#   cert: ~/.dask/client.pem
#   key: ~/.dask/client.key
