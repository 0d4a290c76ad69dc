# Matrix factorisation: a rating is a weighted dot product of a user's and an item's embeddings.
#   netcli train specs/ratings.yaml sample_data/ratings.csv
#   netcli run ratings.safetensors --value '{"user": "u3", "item": "i7"}'
input:
  - {name: user, columns: user, encoder: class, layers: [{type: embedding, size: 6, init: {type: normal, std: 0.1}}]}
  - {name: item, columns: item, encoder: class, layers: [{type: embedding, init: {type: normal, std: 0.1}}]}
join: product
layers: [linear]
output: {target: rating}
training: {epochs: 40}
