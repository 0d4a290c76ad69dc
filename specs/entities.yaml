# Finds people, places and firms in raw text. It learns from a CoNLL file:
#   netcli train specs/entities.yaml sample_data/entities.conll
#   netcli run entities.safetensors --value "Ines Okafor left Lisbon, and joined Brightwell Labs."
input:
  columns: tokens
  # For real text, replace this and the first two layers with: pretrained: {type: minilm, blocks: 4}
  encoder: {type: tokens, unit: wordpunct, word_features: true}
layers:
  - {type: embedding, size: 8}
  - {type: reshape, shape: [varying, 40]}  # each word's five features, side by side
  - {type: dropout, rate: 0.2}
  - {type: lstm, size: 24, bidirectional: true}
  - {type: linear, last_axis: true}
  - softmax
output:
  target: tags
  decoder: entities
training:
  epochs: 12
  learning_rate: 0.02
