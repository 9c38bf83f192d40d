# Signals, images and volumes

convolve: # These three are the partial derivatives of one form, <output, convolve(input, weight)>.
  multilinear: input, weight
  input: convolve_input(grad, weight.conj(), input.shape[2:], stride, padding, dilation, groups)
  weight: convolve_weight(input.conj(), grad, weight.shape[2:], stride, padding, dilation, groups)
convolve_input:
  multilinear: output, weight
  output: convolve(grad, weight.conj(), stride, padding, dilation, groups)
  weight: convolve_weight(grad, output.conj(), weight.shape[2:], stride, padding, dilation, groups)
convolve_weight:
  multilinear: input, output
  input: convolve_input(output.conj(), grad, input.shape[2:], stride, padding, dilation, groups)
  output: convolve(input.conj(), grad, stride, padding, dilation, groups)
resample:
  linear: input
  input: resample(grad, maps, not transposed)
