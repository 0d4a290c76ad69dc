# ResNet-18 (He, Zhang, Ren and Sun, 2015), with the tensor names of timm and torchvision,
# for weights of your own:
#   netcli init specs/resnet18.yaml --weights model.safetensors
#   netcli run resnet18.safetensors photo.jpg
# It gives 1,000 logits. For the published net with its labels, see docs/pretrained.md.
input:
  encoder:
    type: image
    size: [224, 224]
    fit: crop
    mean: [0.485, 0.456, 0.406]
    std: [0.229, 0.224, 0.225]
layers:
  - {type: conv, name: conv1, channels: 64, kernel: 7, stride: 2, padding: 3, bias: false}
  - {type: batch_norm, name: bn1}
  - relu
  - {type: max_pool, kernel: 3, stride: 2, padding: 1}

  - type: residual
    name: layer1.0
    layers:
      - {type: conv, name: conv1, channels: 64, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn1}
      - relu
      - {type: conv, name: conv2, channels: 64, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn2}
  - relu
  - type: residual
    name: layer1.1
    layers:
      - {type: conv, name: conv1, channels: 64, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn1}
      - relu
      - {type: conv, name: conv2, channels: 64, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn2}
  - relu

  - type: residual
    name: layer2.0
    layers:
      - {type: conv, name: conv1, channels: 128, kernel: 3, stride: 2, padding: 1, bias: false}
      - {type: batch_norm, name: bn1}
      - relu
      - {type: conv, name: conv2, channels: 128, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn2}
    shortcut:
      type: chain
      name: downsample
      layers: [{type: conv, channels: 128, kernel: 1, stride: 2, bias: false}, batch_norm]
  - relu
  - type: residual
    name: layer2.1
    layers:
      - {type: conv, name: conv1, channels: 128, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn1}
      - relu
      - {type: conv, name: conv2, channels: 128, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn2}
  - relu

  - type: residual
    name: layer3.0
    layers:
      - {type: conv, name: conv1, channels: 256, kernel: 3, stride: 2, padding: 1, bias: false}
      - {type: batch_norm, name: bn1}
      - relu
      - {type: conv, name: conv2, channels: 256, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn2}
    shortcut:
      type: chain
      name: downsample
      layers: [{type: conv, channels: 256, kernel: 1, stride: 2, bias: false}, batch_norm]
  - relu
  - type: residual
    name: layer3.1
    layers:
      - {type: conv, name: conv1, channels: 256, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn1}
      - relu
      - {type: conv, name: conv2, channels: 256, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn2}
  - relu

  - type: residual
    name: layer4.0
    layers:
      - {type: conv, name: conv1, channels: 512, kernel: 3, stride: 2, padding: 1, bias: false}
      - {type: batch_norm, name: bn1}
      - relu
      - {type: conv, name: conv2, channels: 512, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn2}
    shortcut:
      type: chain
      name: downsample
      layers: [{type: conv, channels: 512, kernel: 1, stride: 2, bias: false}, batch_norm]
  - relu
  - type: residual
    name: layer4.1
    layers:
      - {type: conv, name: conv1, channels: 512, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn1}
      - relu
      - {type: conv, name: conv2, channels: 512, kernel: 3, padding: 1, bias: false}
      - {type: batch_norm, name: bn2}
  - relu

  - {type: global_avg_pool, name: features}
  - {type: linear, name: fc, size: 1000}
