# Multilingual MiniLM (Reimers and Gurevych, 2020). Its embeddings are not normalised.
input:
  encoder: {type: tokenizer, max_length: 128}
layers:
  - {type: embedding, name: words, count: 250037, size: 384}
  - {type: positions, name: positions, length: 512}
  - {type: layer_norm, name: norm, eps: 1.0e-12}
  - type: chain
    name: block
    repeat: 12
    layers:
      - {type: residual, name: mix, layers: [{type: attention, name: attention, heads: 12}]}
      - {type: layer_norm, name: mix_norm, eps: 1.0e-12}
      - type: residual
        name: feed
        layers:
          - {type: linear, name: up, size: 1536, last_axis: true}
          - gelu
          - {type: linear, name: down, last_axis: true}
      - {type: layer_norm, name: feed_norm, eps: 1.0e-12}
  - {type: mean, name: features}
