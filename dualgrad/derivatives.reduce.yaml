# Reductions

prod: # No formula for a product divides, so all its derivatives are exact at zeros.
  input: reshape(grad, kept(input.shape, dims)) * product_of_others(input, dims).conj()
median: # Ties share the gradient equally.
  input: share_among_medians(grad, input, result, dim)
euclidean_norm: # The slope at 0 is 0, the subgradient of least norm.
  input: >-
    reshape(grad, kept(input.shape, dims))
    * (input / reshape(where(result == 0, inf, result), kept(input.shape, dims)))
distances: # Coincident points, and ties for the largest difference, get the least-norm subgradient.
  x1, x2: distances_backward(grad, needs, x1, x2, result, p, by_products)

# Scans

cumsum:
  linear: input
  input: reversed_along(cumsum(reversed_along(grad, dim), dim), dim)
cumprod:
  input: recur(input.conj(), grad, dim, True) * delayed(result, dim, 1).conj()
recur:
  linear: terms
  factors: recur_factors_backward(recur(factors.conj(), grad, dim, not reverse), result, dim, reverse)
  terms: recur(factors.conj(), grad, dim, not reverse)

# Indexing

reduce_along: # Ties for an extreme share the gradient equally, the old element among them.
  input, values: reduce_along_backward(grad, needs, input, index, values, result, dim, combine)
