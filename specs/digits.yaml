# Small images from NPY files:
#   netcli train specs/digits.yaml sample_data/digits_x.npy sample_data/digits_y.npy
input:
  encoder: {type: image, size: [8, 8], color: gray, range: 16}
layers: [128, relu, {type: dropout, rate: 0.2}, 10, softmax]
output:
  decoder: {type: class, labels: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
