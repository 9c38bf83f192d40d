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

# Elementary functions

exp:
  input: grad * result.conj()
log:
  input: grad / input.conj()
log1p:
  input: grad / (1 + input).conj()
sqrt:
  input: grad / (result + result).conj()
sin:
  input: grad * cos(input).conj()
cos:
  input: -grad * sin(input).conj()
tanh:
  input: grad * (1 - result * result).conj()
sigmoid:
  input: grad * (result * (1 - result)).conj()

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

# Reductions

sum:
  linear: input
  input: expand(reshape(grad, kept(input.shape, dims)), input.shape)
amax: # Ties share the gradient equally.
  input: share_among_ties(grad, input, result, dims)
amin:
  input: share_among_ties(grad, input, result, dims)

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

# Products

matmul:
  multilinear: input, other
  input: matmul_transposed(grad, other.conj())
  other: matmul(input.mT.conj(), grad)
matmul_transposed:
  multilinear: input, other
  input: matmul(grad, other.conj())
  other: matmul(grad.mT, input.conj())
