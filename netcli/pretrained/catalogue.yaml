# Short names for pinned imports. `configs` holds what a family reads of the repository's settings,
# where that is not the default, so that describing a net needs no download.
resnet18:
  description: Photos, as 512 numbers
  source: timm/resnet18.a1_in1k
  revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf
  licence: Apache-2.0
  configs:
    config.json:
      architecture: resnet18
      pretrained_cfg: {crop_pct: 0.95, interpolation: bicubic}
  files:
    model.safetensors:
      size: 46807446
      sha256: 80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612
resnet50:
  description: Photos, as 2,048 numbers
  source: timm/resnet50.a1_in1k
  revision: 767268603ca0cb0bfe326fa87277f19c419566ef
  licence: Apache-2.0
  configs:
    config.json:
      architecture: resnet50
      pretrained_cfg: {crop_pct: 0.95, interpolation: bicubic}
  files:
    model.safetensors:
      size: 102469840
      sha256: 773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb
dinov2_small:
  description: Photos, as 384 numbers
  source: facebook/dinov2-small
  revision: ed25f3a31f01632728cabb09d1542f84ab7b0056
  licence: Apache-2.0
  configs:
    config.json: {model_type: dinov2, hidden_size: 384, num_attention_heads: 6, image_size: 518}
    preprocessor_config.json:
      {size: 256, image_mean: [0.485, 0.456, 0.406], image_std: [0.229, 0.224, 0.225]}
  files:
    model.safetensors:
      size: 88249960
      sha256: ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1
minilm:
  description: English text, as 384 numbers
  source: sentence-transformers/all-MiniLM-L6-v2
  revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
  licence: Apache-2.0
  configs:
    config.json:
      {model_type: bert, vocab_size: 30522, hidden_size: 384, num_hidden_layers: 6, intermediate_size: 1536}
    sentence_bert_config.json: {max_seq_length: 256}
    modules.json:
      - {type: sentence_transformers.models.Transformer}
      - {type: sentence_transformers.models.Pooling, path: 1_Pooling}
      - {type: sentence_transformers.models.Normalize}
    1_Pooling/config.json: {pooling_mode: mean}
  files:
    model.safetensors:
      size: 90868376
      sha256: 53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db
    tokenizer.json:
      size: 466247
      sha256: be50c3628f2bf5bb5e3a7f17b1f74611b2561a3a27eeab05e5aa30f411572037
minilm_multilingual:
  description: Text in some 50 languages, as 384 numbers
  source: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  revision: e8f8c211226b894fcb81acc59f3b34ba3efd5f42
  licence: Apache-2.0
  configs:
    config.json:
      {model_type: bert, vocab_size: 250037, hidden_size: 384, num_hidden_layers: 12, intermediate_size: 1536}
    sentence_bert_config.json: {max_seq_length: 128}
    modules.json:
      - {type: sentence_transformers.models.Transformer}
      - {type: sentence_transformers.models.Pooling, path: 1_Pooling}
    1_Pooling/config.json: {pooling_mode: mean}
  files:
    model.safetensors:
      size: 470641600
      sha256: eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b
    tokenizer.json:
      size: 9081518
      sha256: 2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8
whisper_tiny:
  description: Sounds, as 384 numbers
  source: openai/whisper-tiny
  revision: 169d4a4341b33bc18d8881c4b69c2e104e1cc0af
  licence: Apache-2.0
  configs:
    config.json: {model_type: whisper}
  files:
    model.safetensors:
      size: 151061672
      sha256: 7ebd0e69e78190ffe1438491fa05cc1f5c1aa3a4c4db3bc1723adbb551ea2395
