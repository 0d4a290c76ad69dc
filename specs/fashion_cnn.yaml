# A small convolutional net for Fashion-MNIST or MNIST, as uint8 [n, 28, 28] and [n] NPY files:
#   netcli train specs/fashion_cnn.yaml train_x.npy train_y.npy
#   netcli eval fashion_cnn.safetensors test_x.npy test_y.npy
# Smaller images are stretched to fit, so it runs on the sample digits too:
#   netcli train specs/fashion_cnn.yaml sample_data/digits_x.npy sample_data/digits_y.npy --epochs 1
input:
  encoder: {type: image, size: [28, 28], color: gray}
layers:
  # Pooling comes first, which leaves batch_norm and relu a quarter of the values.
  - {type: conv, channels: 32, kernel: 3, padding: same, bias: false}
  - max_pool
  - batch_norm
  - relu
  - {type: conv, channels: 64, kernel: 3, padding: same, bias: false}
  - batch_norm
  - relu
  - {type: conv, channels: 64, kernel: 3, padding: same, bias: false}
  - max_pool
  - batch_norm
  - relu
  - {type: conv, channels: 128, kernel: 3, padding: same, bias: false}
  - max_pool
  - batch_norm
  - relu
  - {type: dropout, rate: 0.3}
  - linear
  - softmax
output:
  decoder: {type: class, labels: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
training:
  epochs: 8
  batch_size: 128
  learning_rate: 0.004
  optimizer: {type: adamw, weight_decay: 0.05}
  schedule: {type: cosine, warmup: 0.1}
  loss: {type: cross_entropy, label_smoothing: 0.1}
  validation: 0.05
