# The classic 784-128-10 classifier, for MNIST or Fashion-MNIST as uint8 NPY files:
#   netcli train specs/mnist.yaml train_x.npy train_y.npy --epochs 15
# Smaller images are stretched to fit, so it runs on the sample digits too:
#   netcli train specs/mnist.yaml sample_data/digits_x.npy sample_data/digits_y.npy --epochs 5
input:
  encoder: {type: image, size: [28, 28], color: gray}
layers: [128, relu, 10, softmax]
output:
  decoder: {type: class, labels: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
