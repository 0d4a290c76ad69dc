# A regression. Predictions are in the target's units:
#   netcli train specs/diabetes.yaml sample_data/diabetes.csv
input:
  columns: [age, sex, bmi, bp, s1, s2, s3, s4, s5, s6]
  encoder: number
layers: [32, relu, {type: dropout, rate: 0.2}, 1]
output:
  target: progression
  decoder: number
