"""The kernels are the performance-critical array code on which the layers are built."""
