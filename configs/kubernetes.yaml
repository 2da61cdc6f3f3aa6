# Untried on a real cluster.
# Creates a DaskCluster for the run, and deletes it after. Needs dask-kubernetes here, the Dask operator
# in the cluster, and an image with this version of streampca. Put the input and the store in a bucket.
workers: 8
memory: 12GB        # for each worker, a little under its pod's limit
worker_timeout: 15m # nodes may have to start, and pull the image
cluster:
  class: dask_kubernetes.operator.KubeCluster
  options:
    namespace: ${NAMESPACE:-default}
    image: ${STREAMPCA_IMAGE}
    resources:
      requests: {cpu: "4", memory: 16Gi}
      limits: {cpu: "4", memory: 16Gi}
    worker_command: [dask, worker, --nthreads, "4"]
    shutdown_on_close: true
    quiet: true     # its status table would go to stdout
