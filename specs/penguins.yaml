# Numeric and categorical features, with missing values:
#   netcli train specs/penguins.yaml sample_data/penguins.csv
input:
  - columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
    encoder: number
  - columns: island
    encoder: {type: class, labels: [Biscoe, Dream, Torgersen]}
layers:
  - {type: linear, name: hidden, size: 32}
  - relu
  - {type: linear, name: head}  # Its size follows from the labels.
  - softmax
output:
  target: species
  decoder: {type: class, labels: [Adelie, Chinstrap, Gentoo]}
