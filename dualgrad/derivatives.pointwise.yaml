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

# Exponentials, logarithms and roots

expm1: # `result + 1` would lose the left tail.
  input: grad * exp(input).conj()
exp2: # The number is log(2).
  input: grad * (result * 0.6931471805599453).conj()
log2: # The numbers are log2(e) and log10(e).
  input: grad * 1.4426950408889634 / input.conj()
log10:
  input: grad * 0.4342944819032518 / input.conj()
rsqrt:
  input: grad * (-0.5 * result * result * result).conj()
logaddexp: # Equal infinities share the gradient equally.
  input: grad * share_of_exponentials(input, other).conj()
  other: grad * share_of_exponentials(other, input).conj()
hypot: # The slope at the origin is 0, the subgradient of least norm.
  input: grad * (input / where(result == 0, inf, result))
  other: grad * (other / where(result == 0, inf, result))

# Circular and hyperbolic functions

tan:
  input: grad * (1 + result * result).conj()
sinh:
  input: grad * cosh(input).conj()
cosh:
  input: grad * sinh(input).conj()
asin:
  input: grad * asin_slope(input).conj()
acos:
  input: -grad * asin_slope(input).conj()
atan:
  input: grad * atan_slope(input).conj()
asinh:
  input: grad / asinh_divisor(input, result).conj()
acosh: # Subtracting -1, unlike adding 1, keeps the sign of zero that picks a side of the cut.
  input: grad / (sqrt(input - 1) * sqrt(input - -1)).conj()
atanh:
  input: grad * atanh_slope(input).conj()
atan2: # Both slopes are 0 at the origin.
  input: grad * over_squared_length(other, input)
  other: -grad * over_squared_length(input, other)

# Special functions

erf:
  input: grad * (2 / pi**0.5 * exp(-input * input))
erfc:
  input: grad * (-2 / pi**0.5 * exp(-input * input))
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
logit:
  input: grad / input / (1 - input)
entr:
  input: -grad * (1 + log(input))
nth_derivative: # The slope of i0e at its kink is 0.
  input: grad * nth_derivative(input, function, order + 1).conj()
orthogonal_polynomial: # The degree is rounded, so the result is a step function of it.
  input: grad * orthogonal_polynomial(input, degree, kind, order + 1)
  degree: 0
