# A siamese net: both texts go through one embedding, and the net reads how they differ.
#   netcli train specs/siamese.yaml sample_data/pairs.csv
#   netcli run siamese.safetensors --value '{"first": "a great film", "second": "a dull film"}'
input:
  - name: text
    columns: first
    encoder: tokens
    layers: [{type: embedding, size: 16, init: {type: normal, std: 0.1}}, mean, layer_norm]
  - {columns: second, shares: text}
join: compare
layers: [32, relu, linear, softmax]
output: {target: sentiments}
training: {epochs: 20}
