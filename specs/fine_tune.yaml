# A new head on the frozen backbone of the penguins model, to tell a penguin's sex:
#   netcli train specs/penguins.yaml sample_data/penguins.csv
#   netcli init specs/fine_tune.yaml --weights penguins.safetensors --partial
#   netcli train fine_tune.safetensors sample_data/penguins.csv
input:
  - columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g]
    encoder: number
  - columns: island
    encoder: {type: class, labels: [Biscoe, Dream, Torgersen]}
layers:
  - {type: linear, name: hidden, size: 32, frozen: true}
  - relu
  - {type: linear, name: sex}
  - softmax
output:
  target: sex
  decoder: {type: class, labels: [female, male, NA]}  # NA is a label like any other.
