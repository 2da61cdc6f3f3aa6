# The classic example: in R, prcomp(USArrests, scale. = TRUE).
# The data is from McNeil (1977), Interactive Data Analysis, as shipped in R's `datasets` package.
input:
  path: data/usarrests.parquet
model:
  components: all
  scale: true
output:
  path: ../out/usarrests
