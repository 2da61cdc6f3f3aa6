# Run this with `streampca run pipeline.yaml`. Paths are relative to this file.
# Only the two paths are required. The commented lines show other settings in use.

input:
  path: data                  # a file, folder, glob or URL, or a list of them
  # columns: [rpm, "*_temp"]  # the features; by default, every numeric column that is not an id
  # exclude: [humidity]
  # keep: [machine]           # copied beside the scores; by default text, dates and ids
  # filter: [[machine, "!=", pump-5]]
  # missing: drop             # error | drop | mean

model:
  components: 3               # a count, a share of the variance such as 95%, or all
  scale: true                 # the sensors have different units
  # whiten: true

refit:
  mode: mirror                # mirror: the files there now | append: vanished files still count
  # window: {by: day, last: 30}
  # max_drift: 0.5

output:
  path: out                   # the current model and scores are in out/latest/
  # scores: false
  # keep_versions: 7
