# ResNet-18 (He, Zhang, Ren and Sun, 2015), with the tensor names of timm and torchvision.
input:
  encoder:
    type: image
    size: [224, 224]
    fit: crop
    crop_share: 0.95
    resampling: bicubic
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
layers:
  - {type: conv, name: conv1, channels: 64, kernel: 7, stride: 2, padding: 3, bias: false}
  - &bn1 {type: batch_norm, name: bn1}
  - relu
  - {type: max_pool, kernel: 3, stride: 2, padding: 1}

  - type: residual
    name: layer1.0
    layers: &stage1
      - &conv1 {type: conv, name: conv1, channels: 64, kernel: 3, padding: 1, bias: false}
      - *bn1
      - relu
      - &conv2 {<<: *conv1, name: conv2}
      - &bn2 {type: batch_norm, name: bn2}
  - relu
  - {type: residual, name: layer1.1, layers: *stage1}
  - relu

  - type: residual
    name: layer2.0
    layers: [{<<: *conv1, channels: 128, stride: 2}, *bn1, relu, {<<: *conv2, channels: 128}, *bn2]
    shortcut: &halving
      type: chain
      name: downsample
      layers: [{type: conv, kernel: 1, stride: 2, bias: false}, batch_norm]
  - relu
  - type: residual
    name: layer2.1
    layers: [{<<: *conv1, channels: 128}, *bn1, relu, {<<: *conv2, channels: 128}, *bn2]
  - relu

  - type: residual
    name: layer3.0
    layers: [{<<: *conv1, channels: 256, stride: 2}, *bn1, relu, {<<: *conv2, channels: 256}, *bn2]
    shortcut: *halving
  - relu
  - type: residual
    name: layer3.1
    layers: [{<<: *conv1, channels: 256}, *bn1, relu, {<<: *conv2, channels: 256}, *bn2]
  - relu

  - type: residual
    name: layer4.0
    layers: [{<<: *conv1, channels: 512, stride: 2}, *bn1, relu, {<<: *conv2, channels: 512}, *bn2]
    shortcut: *halving
  - relu
  - type: residual
    name: layer4.1
    layers: [{<<: *conv1, channels: 512}, *bn1, relu, {<<: *conv2, channels: 512}, *bn2]
  - relu

  - {type: global_avg_pool, name: features}
  - {type: linear, name: fc}
  - softmax
output: {decoder: class}
