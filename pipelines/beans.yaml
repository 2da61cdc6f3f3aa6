# Sixteen measurements of a bean come down to size and shape. docs/tutorial.md says how to make the file.
# The data is Dry Bean, by Koklu and Ozkan (2020): UCI data set 602, CC BY 4.0.
input:
  path: ${BEANS:-data/beans.parquet}  # Class, the variety, is a label
model:
  components: 4
  scale: true                         # areas are in the tens of thousands, and shape factors in the thousandths
  varimax: true
output:
  path: ../out/beans
  outliers: true
  report: true
