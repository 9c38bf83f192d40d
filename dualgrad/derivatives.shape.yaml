# Strided views

lattice: # An element that the view shows several times gets the sum.
  linear: input
  input: add_at_lattice(grad, input.shape, steps, start)
add_at_lattice:
  linear: input
  input: lattice(grad, input.shape, steps, start)
