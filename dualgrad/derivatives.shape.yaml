# Strided views

lattice: # An element that the view shows several times gets the sum.
  linear: input
  input: add_at_lattice(grad, input.shape, steps, start)
add_at_lattice:
  linear: input
  input: lattice(grad, input.shape, steps, start)

# Fourier transforms

fourier:
  linear: input
  input: fourier(grad, dims, power, not inverse)
fourier_of_real:
  linear: input
  input: fourier_to_real(grad, dims, power, not doubled, input.shape[dims[-1]])
fourier_to_real: # What a real signal's spectrum cannot hold is ignored, and so has no gradient.
  linear: input
  input: fourier_of_real(grad, dims, power, not halved)

# Reparameterised draws

gamma_quantile: # The draw stands for its quantile, which stays put.
  concentration: grad * gamma_draw_slope(concentration, result)
  draw: 0
gamma_tail_moment:
  a: grad * gamma_tail_moment(a, x, order + 1)
  x: grad / x * gamma_tail_moment_by_log_x(a, x, order, result)
