# A tag for each word. Words and tags are separated by spaces, or are lists:
#   netcli train specs/tagger.yaml sample_data/tagged.csv
#   netcli run tagger.safetensors --value "we saw the duck ."
input:
  columns: words
  encoder: {type: tokens, unit: whitespace}  # keeps punctuation, which has tags too
layers:
  - {type: embedding, size: 16}
  - {type: gru, size: 16, bidirectional: true}
  - {type: linear, last_axis: true}
  - softmax
output:
  target: tags
  decoder: {type: class, axis: -1}
training:
  epochs: 20
  learning_rate: 0.01
