# Red and white wines fall into two groups along PC1. docs/tutorial.md says how to make the file.
# The data is Wine Quality, by Cortez, Cerdeira, Almeida, Matos and Reis (2009): UCI data set 186, CC BY 4.0.
input:
  path: ${WINE:-data/wine.parquet}  # 11 measurements, quality and is_red are the features; color is a label
model:
  components: 0.8
  scale: true
output:
  path: ../out/wine
  outliers: true
  report: true
