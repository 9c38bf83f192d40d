# Linear systems

solve:
  input, other: solve_backward(grad, input, result, needs)
solve_triangular: # What is not read has no gradient: the other triangle, and a unit diagonal.
  input, other: solve_triangular_backward(grad, input, result, upper, unitriangular, needs)
pinv: # Among matrices of the same rank. The tolerances are constants.
  input: pinv_backward(grad[0], input, result[0])
ldl_solve: # The factors have no derivative.
  linear: other
  other: ldl_solve(factors if hermitian else factors.conj(), pivots, grad, hermitian)

# Factorisations

cholesky: # Among Hermitian matrices: the gradient is Hermitian, and so is the tangent made.
  input: cholesky_backward(grad, result)
lu_factor: # The row swaps are constants.
  input: lu_factor_backward(grad[0], result[0], result[1])
ldl_factor: {} # There is no derivative, so asking for one raises.
qr: # The diagonal of R stays real. The leading columns must be independent.
  input: qr_backward(grad[0], grad[1], result[0], result[1])
geqrf:
  input: geqrf_backward(grad[0], grad[1], result[0], result[1])
complement: # Among orthonormal columns.
  input: complement_backward(grad[0], input, result[0], result[1])

# Spectra. See Note [Repeated values] and Note [Phases]. Values alone still need their vectors.

eigh: # Among Hermitian matrices, as for cholesky.
  input: eigh_backward(*grad, *result) if vectors else eigh_backward(grad[0], None, *eigh(input, True))
eig: # The vectors keep their length of 1.
  input: eig_backward(*grad, *result) if vectors else eig_backward(grad[0], None, None, *eig(input, True))
svd: # A singular value of 0 is a kink, where the slope is that of one side.
  input: svd_backward(*grad, *result) if vectors else svd_backward(None, grad[1], None, *svd(input, True))
absorbing_matmul:
  multilinear: input, other
  input: absorbing_matmul(grad, other.mT.conj())
  other: absorbing_matmul(input.mT.conj(), grad)

# Functions of a matrix

det: # True at a singular matrix too, and at every order.
  input: grad[..., None, None] * adjugate([input]).mH
slogdet:
  input: slogdet_backward(grad[0], grad[1], input, result[0])
adjugate:
  matrices: gradient_field_backward(adjugate, grad, matrices, needs)
matrix_exp:
  matrices: gradient_field_backward(matrix_exp, grad, matrices, needs)
