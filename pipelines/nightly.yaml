# A model of the last 30 days of sensor readings, for a scheduler to keep current (docs/scheduling.md).
#
#   python pipelines/make_sensors.py        # 45 days of made-up readings; after that, one more day each time
#   streampca run pipelines/nightly.yaml    # reads only the days that it has not seen
input:
  path: data/sensors
  missing: mean
  # min_age: 10m      # on a real lake: leave a day alone while it is being written or compacted
model:
  components: 3
  scale: true
refit:
  window: {by: day, last: 30}
  max_drift: 0.2
output:
  path: ../out/nightly
  scores: false       # they would be rewritten every night; `streampca transform` scores only new files
  keep_versions: 7
