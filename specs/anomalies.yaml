# An autoencoder for anomaly detection. Its bottleneck of two units reconstructs only usual rows, so a
# large `error` marks a row whose values do not go together.
#   netcli train specs/anomalies.yaml sample_data/penguins.csv
#   netcli run anomalies.safetensors sample_data/penguins.csv
input:
  - {columns: [bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g], encoder: number}
  - {columns: species, encoder: class}
layers: [16, tanh, 2, 16, tanh, linear]
output: {reconstruct: true}
