# A convolutional net that tells whether a whistle falls, rises or stays. It needs the audio extra.
#   netcli train specs/sounds.yaml sample_data/whistles
#   netcli run sounds.safetensors sample_data/whistles/rising/00.wav
# For real sounds, replace the input's encoder and layers with `pretrained: whisper_tiny`.
input:
  columns: audio
  encoder: {type: audio, mels: 32, rate: 8000}
  layers:
    - batch_norm
    - {type: conv, channels: 32, kernel: 5, stride: 2, padding: 2}
    - relu
    - {type: conv, channels: 32, kernel: 5, stride: 2, padding: 2}
    - relu
    - mean
layers: [linear, softmax]
output:
  target: label
  decoder: {type: class, labels: [falling, rising, steady]}
training: {epochs: 40, batch_size: 16, learning_rate: 0.01}
