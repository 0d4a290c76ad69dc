# A U-Net, which labels each pixel. Each `parallel` is a level: one branch passes its input on, the
# other goes down to half the size and back up, and their channels are joined.
#   netcli train specs/unet.yaml sample_data/shapes.npz
#   netcli eval unet.safetensors sample_data/shapes.npz
input:
  columns: picture
  encoder: {type: image, size: [32, 32]}
layers:
  - {type: augment, flip: both, crop: 2, color: 0.1}  # the mask is flipped and cropped alike
  - &narrow
    type: chain
    layers: [{type: conv, channels: 8, kernel: 3, padding: same, bias: false}, batch_norm, relu]
  - type: parallel
    branches:
      - []
      - - max_pool
        - &middle
          type: chain
          layers: [{type: conv, channels: 16, kernel: 3, padding: same, bias: false}, batch_norm, relu]
        - type: parallel
          branches:
            - []
            - - max_pool
              - type: chain
                repeat: 3
                layers: [{type: conv, channels: 24, kernel: 3, padding: same, bias: false}, batch_norm, relu]
              - {type: conv_transpose, channels: 16, kernel: 2, stride: 2}
        - *middle
        - {type: conv_transpose, channels: 8, kernel: 2, stride: 2}  # or: upsample
  - *narrow
  - {type: conv, kernel: 1}
  - {type: softmax, axis: 0}
output:
  target: mask
  decoder: {type: class, axis: 0, labels: [ground, disc, square]}
training:
  epochs: 12
  batch_size: 16
  learning_rate: 0.01
