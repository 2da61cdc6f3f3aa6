# One machine, in threads. This is what runs with no config at all, held to a share of a laptop.
#   streampca run pipelines/usarrests.yaml -c configs/local.yaml
workers: 2    # threads; by default, every usable core
memory: 2GB   # the peak for the whole process; by default, half of the machine's
