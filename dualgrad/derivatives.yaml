# The derivative of every differentiable primitive, stated once for both modes.
#
# An entry maps each operand to its gradient, given `grad`, the gradient of the result. A formula is
# a Python expression that is linear in `grad`, and may name
#   - the primitive's operands and parameters, and `result`;
#   - primitives, by their own signatures; other operators; `core/shapes.py`; `pi` and `inf`;
#   - the typed functions in `autograd/formulas/`, where the long formulas live.
# The tape saves what a formula names, but for `x.shape`, `x.ndim` and `x.dtype`, which cost nothing.
# The engine undoes broadcasting and casts. `0` is the derivative of a step function.
# `a, b: f(grad, needs)` gives several gradients at once; `needs[i]` is None for one not wanted.
# With several results, `grad` and `result` are tuples, and an absent gradient is None.
# A complex gradient is that of the real part plus i times that of the imaginary part, so a
# holomorphic function's formula multiplies by the conjugate of its derivative.
#
# Forward mode takes the first of these routes that fits:
#   1. Pointwise, and real or holomorphic: the formula itself. `holomorphic: false` opts out.
#   2. `linear: a, b` (in all together) or `multilinear: a, b` (in each): the primitive itself.
#   3. The formula transposed, so it must be the true adjoint, even off the operand's constraints.
# `jvp:` overrides them, with `a_tangent` for each operand. It needs its reason, and ten is the limit.

# Arithmetic

add:
  input: grad
  other: grad
sub:
  input: grad
  other: -grad
mul:
  input: grad * other.conj()
  other: grad * input.conj()
true_divide:
  input: grad / other.conj()
  other: -grad * (input / other / other).conj()
neg:
  input: -grad
square:
  input: grad * (input + input).conj()
power:
  input: grad * (exponent * input ** (exponent - 1)).conj() if exponent else zeros_like(grad)
pow: # At 0 ** 0 both slopes are taken as 0. At 0 ** positive and inf ** negative, the exponent's is 0.
  input: grad * (exponent * pow(input, where((input == 0) & (exponent == 0), 0, exponent - 1))).conj()
  exponent: grad * (result * log(where(where(exponent.real < 0, input == inf, input == 0), 1, input))).conj()
abs: # The slope at 0 is 0, the subgradient of least norm.
  holomorphic: false
  input: grad * sgn(input)
sgn:
  holomorphic: false
  input: sgn_backward(grad, input, result)
conj_physical:
  holomorphic: false
  linear: input
  input: grad.conj()
complex:
  holomorphic: false
  linear: real, imag
  real: grad.real
  imag: grad.imag
floor_divide:
  input: 0
  other: 0
remainder:
  input: grad
  other: -grad * floor_divide(input, other)

# Rounding and the parts of a floating-point number

floor:
  input: 0
ceil:
  input: 0
trunc:
  input: 0
round:
  input: 0
fmod: # The quotient comes from the remainder, since input / other may round up to a whole number.
  input: grad
  other: -grad * round((input - result) / other)
copysign: # The slope at 0 is 0, as for abs.
  input: grad * sgn(input) * sgn(result)
  other: 0
nextafter: # A step of one place, whose direction alone depends on `other`.
  input: grad
  other: 0
ldexp: # The number is log(2).
  input: ldexp(grad, other)
  other: grad * result * 0.6931471805599453

# Choices

where:
  input: where(condition, grad, 0)
  other: where(condition, 0, grad)
maximum: # A tie gives each side half.
  input: where(input < other, 0, where(input == other, grad * 0.5, grad))
  other: where(input > other, 0, where(input == other, grad * 0.5, grad))
minimum:
  input: where(input > other, 0, where(input == other, grad * 0.5, grad))
  other: where(input < other, 0, where(input == other, grad * 0.5, grad))
relu: # The slope at 0 is 0.
  input: where(result <= 0, 0, grad)

# Exponentials, logarithms and roots

exp:
  input: grad * result.conj()
expm1: # `result + 1` would lose the left tail.
  input: grad * exp(input).conj()
exp2: # The number is log(2).
  input: grad * (result * 0.6931471805599453).conj()
log:
  input: grad / input.conj()
log1p:
  input: grad / (1 + input).conj()
log2: # The numbers are log2(e) and log10(e).
  input: grad * 1.4426950408889634 / input.conj()
log10:
  input: grad * 0.4342944819032518 / input.conj()
logaddexp: # Equal infinities share the gradient equally.
  input: grad * share_of_exponentials(input, other).conj()
  other: grad * share_of_exponentials(other, input).conj()
sigmoid:
  input: grad * (result * (1 - result)).conj()
sqrt:
  input: grad / (result + result).conj()
rsqrt:
  input: grad * (-0.5 * result * result * result).conj()
hypot: # The slope at the origin is 0, the subgradient of least norm.
  input: grad * (input / where(result == 0, inf, result))
  other: grad * (other / where(result == 0, inf, result))

# Circular and hyperbolic functions

sin:
  input: grad * cos(input).conj()
cos:
  input: -grad * sin(input).conj()
tan:
  input: grad * (1 + result * result).conj()
sinh:
  input: grad * cosh(input).conj()
cosh:
  input: grad * sinh(input).conj()
tanh:
  input: grad * (1 - result * result).conj()
asin:
  input: grad * asin_slope(input).conj()
acos:
  input: -grad * asin_slope(input).conj()
atan:
  input: grad * atan_slope(input).conj()
atan2: # Both slopes are 0 at the origin.
  input: grad * over_squared_length(other, input)
  other: -grad * over_squared_length(input, other)
asinh:
  input: grad / asinh_divisor(input, result).conj()
acosh: # Subtracting -1, unlike adding 1, keeps the sign of zero that picks a side of the cut.
  input: grad / (sqrt(input - 1) * sqrt(input - -1)).conj()
atanh:
  input: grad * atanh_slope(input).conj()

# Special functions

erf:
  input: grad * (2 / pi**0.5 * bell(input))
erfc:
  input: grad * (-2 / pi**0.5 * bell(input))
bell:
  input: grad * (-2 * (input * result))
erfinv:
  input: grad * (pi**0.5 / 2 * exp(result * result))
ndtri:
  input: grad * ((2 * pi)**0.5 * exp(0.5 * result * result))
lgamma:
  input: grad * polygamma(input, 0)
polygamma:
  input: grad * polygamma(input, n + 1)
igamma:
  input: (grad if upper else -grad) * upper_gamma_by_shape(input, other)
  other: (-grad if upper else grad) * gamma_density(input, other)
zeta: # As in PyTorch, there is no derivative by the exponent, and asking for it raises.
  other: -grad * input * zeta(input + 1, other)
log_ndtr:
  input: grad * normal_density_over_integral(input, result)
entr:
  input: -grad * (1 + log(input))
nth_derivative: # The slope of i0e at its kink is 0.
  input: grad * nth_derivative(input, function, order + 1).conj()
orthogonal_polynomial: # The degree is rounded, so the result is a step function of it.
  input: grad * orthogonal_polynomial(input, degree, kind, shifted, order + 1)
  degree: 0

# Copies and views

clone:
  input: grad
cast:
  holomorphic: false
  linear: input
  input: grad
reshape:
  linear: input
  input: reshape(grad, input.shape)
permute:
  linear: input
  input: permute(grad, inverse_order(order))
expand:
  linear: input
  input: grad
subscript:
  linear: input
  input: embed(grad, input.shape, key)
embed:
  linear: input
  input: subscript(grad, key)
view_as_real:
  linear: input
  input: view_as_complex(grad)
view_as_complex:
  linear: input
  input: view_as_real(grad)
view_scatter:
  linear: base, values
  base: view_scatter(grad, full(values.shape, 0, values.dtype), chain)
  values: replay(grad, chain)
cat:
  linear: tensors
  tensors: split(grad, [shape[dim] for shape in tensors.shape], dim)
lattice: # An element that the view shows several times gets the sum.
  linear: input
  input: add_at_lattice(grad, input.shape, steps, start)
add_at_lattice:
  linear: input
  input: lattice(grad, input.shape, steps, start)

# Indexing

take_along:
  linear: input
  input: add_along(full(input.shape, 0, input.dtype), index, grad, dim)
add_along:
  linear: input, values
  input: grad
  values: take_along(grad, index, dim)
put_along: # Where an index repeats, only the last value is written, so only it has a gradient.
  linear: input, values
  input: put_along(grad, index, full(values.shape, 0, values.dtype), dim)
  values: where(is_last_write(index, input.shape[dim], dim), take_along(grad, index, dim), 0)
reduce_along: # Ties for an extreme share the gradient equally, the old element among them.
  input, values: reduce_along_backward(grad, needs, input, index, values, result, dim, combine)
sparse_product: # A sparse matrix times the table. Its transpose swaps the rows with the bags.
  multilinear: table, scale
  table: sparse_product(grad, scale.conj(), bags, rows, table.shape[0])
  scale: sampled_product(grad, table.conj(), bags, rows)
sampled_product:
  multilinear: left, right
  left: sparse_product(right.conj(), grad, columns, rows, left.shape[0])
  right: sparse_product(left.conj(), grad, rows, columns, right.shape[0])
looked_up_rows: # On the way to a leaf, `sparse/gradients.py` keeps this gradient sparse.
  linear: weight
  weight: add_along(full(weight.shape, 0, weight.dtype), rows[:, None], grad, 0)

# Reductions

sum:
  linear: input
  input: expand(reshape(grad, kept(input.shape, dims)), input.shape)
nansum:
  input: nansum_backward(grad, input, dims)
amax: # Ties share the gradient equally.
  input: share_among_ties(grad, input, result, dims)
amin:
  input: share_among_ties(grad, input, result, dims)
prod: # No formula for a product divides, so all its derivatives are exact at zeros.
  input: prod_backward(grad, input, dims)
median: # Ties share the gradient equally.
  input: share_among_ties(grad, input, result, (dim,))
euclidean_norm: # The slope at 0 is 0, the subgradient of least norm.
  input: euclidean_norm_backward(grad, input, result, dims)
distances: # Coincident points, and ties for the largest difference, get the least-norm subgradient.
  x1, x2: distances_backward(grad, needs, x1, x2, result, p, by_products)
distances_within:
  input: distances_within_backward(grad, input, result, p, by_products)

# Scans

cumsum:
  linear: input
  input: cumsum(grad, dim, not reverse)
cumprod:
  input: recur(input.conj(), grad, dim, True) * delayed(result, dim, 1).conj()
logcumsumexp: # See Note [Sums in log space].
  input: logcumsumexp_backward(grad, input, dim)
recur:
  linear: terms
  factors: recur_factors_backward(recur(factors.conj(), grad, dim, not reverse), result, dim, reverse)
  terms: recur(factors.conj(), grad, dim, not reverse)

# Products

matmul:
  multilinear: input, other
  input: matmul_transposed(grad, other.conj())
  other: matmul(input.mT.conj(), grad)
matmul_transposed: # A matrix that serves a whole batch gets its gradient from one product.
  multilinear: input, other
  input: matmul(grad, other.conj())
  other: >-
    matmul(reshape(grad, as_matrix(result.shape)).mT, reshape(input.conj(), as_matrix(input.shape)))
    if input.ndim > other.ndim == 2 else matmul(grad.mT, input.conj())
matvec:
  multilinear: input, vector
  input: subscript(grad, (..., None)) * vector.conj()
  vector: >-
    grad * input.conj() if input.ndim == 1 else
    matvec(reshape(input.conj(), as_matrix(input.shape)).mT, reshape(grad, as_matrix(input.shape)[:1]))
affine:
  linear: input, bias
  input: matmul(grad, weight.conj())
  weight: >-
    matmul(reshape(grad, as_matrix(result.shape)).mT, reshape(input.conj(), as_matrix(input.shape)))
    if input.ndim > 2 else matmul(grad.mT, input.conj())
  bias: grad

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
reflect: # Only what lies below the diagonal is read.
  linear: other
  packed, tau, other: reflect_backward(grad, needs, packed, tau, other, adjoint)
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

# Fourier transforms

fourier:
  linear: input
  input: fourier(grad, dims, power, not inverse)
fourier_of_real:
  linear: input
  input: fourier_to_real(grad, dims, power, not inverse, not doubled, input.shape[dims[-1]])
fourier_to_real: # What a real signal's spectrum cannot hold is ignored, and so has no gradient.
  linear: input
  input: fourier_of_real(grad, dims, power, not inverse, not halved)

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
blend: # Its three parts are the partial derivatives of one form.
  multilinear: first, second
  first: blend(second, grad, index, (part + 1) % 3, first.shape[1:])
  second: blend(grad, first, index, (part + 2) % 3, second.shape[1:])
resample:
  linear: input
  input: resample(grad, maps, not transposed)

# Alignments

alignment_paths: # A target that no path spells has no gradient.
  log_probs: alignment_paths_backward(grad, log_probs.shape, frames, lengths, result)
alignment_flow:
  linear: values
  values: alignment_flow(shares, grad, not backward)
  shares: flow_by_move(result, alignment_flow(shares, grad, not backward), backward)

# Margins

rival_hinges: # Exactly at the margin, the slope is 0.
  scores: rival_hinges_backward(grad, targets, result[1], p)
multilabel_hinges: # Piecewise linear. The slopes are integers, so they have no derivative themselves.
  scores: grad[0][..., None] * result[1]

# Reparameterised draws

gamma_quantile: # The draw stands for its quantile, which stays put.
  concentration: grad * gamma_draw_slope(concentration, result)
  draw: 0
gamma_tail_moment:
  a: grad * gamma_tail_moment(a, x, order + 1)
  x: grad / x * gamma_tail_moment_by_log_x(a, x, order, result)
