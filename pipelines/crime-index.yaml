# One number for three crime rates: PC1 of the scaled rates holds 79% of their variance.
# The data is from McNeil (1977), Interactive Data Analysis, as shipped in R's `datasets` package.
input:
  path: data/usarrests.parquet
  columns: [Murder, Assault, Rape]  # arrests per 100,000 residents in 1973; UrbanPop is not a crime
model:
  components: all
  scale: true                       # or Assault, with the largest numbers, would be the whole index
output:
  path: ../out/crime-index
  report: true
