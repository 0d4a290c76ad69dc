# A penguin's species and its mass, from one net. A row that lacks one target still trains the other.
#   netcli train specs/two_heads.yaml sample_data/penguins.csv
#   netcli run two_heads.safetensors sample_data/penguins.csv
input:
  columns: [bill_length_mm, bill_depth_mm, flipper_length_mm]
  encoder: number
layers: [64, relu]
output:
  - {name: species, target: species, layers: [linear, softmax]}
  - {name: mass, target: body_mass_g, layers: [16, relu, linear], loss: huber, loss_weight: 0.5}
