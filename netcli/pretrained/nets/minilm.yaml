# MiniLM (Wang and others, 2020), trained by Sentence Transformers. Embeddings have length 1.
input:
  encoder: {type: tokenizer, max_length: 256}
layers:
  - {type: embedding, name: words, count: 30522, size: 384}
  - {type: positions, name: positions, length: 512}
  - {type: layer_norm, name: norm, eps: 1.0e-12}
  - type: chain
    name: block
    repeat: 6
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
  - mean
  - {type: normalize, name: features}
