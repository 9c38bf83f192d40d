"""Conventions, hard derivatives and errors of the linear algebra operators."""

import itertools
import math

import numpy as np
import pytest
import scipy.linalg

import dualgrad as dg
from dualgrad import linalg
from dualgrad.core.modes import Interpreter
from dualgrad.func import jacfwd, jacrev
from tests.helpers import as_array, assert_close, doubles, leaf

STRICT = {"atol": 1e-6, "rtol": 1e-5, "check_forward_ad": True}


def random(*shape, complex=False, seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *shape))
    return dg.tensor(real + 1j * imag if complex else real)


def derivatives(function, order):
    """The derivative of a given order, by every mixture of the two modes."""
    for modes in itertools.product((jacfwd, jacrev), repeat=order):
        derived = function
        for mode in modes:
            derived = mode(derived)
        yield derived


def leibniz(a):
    """The determinant as a polynomial."""
    total = 0
    for columns in itertools.permutations(range(len(a))):
        sign = (-1) ** sum(i > j for i, j in itertools.combinations(columns, 2))
        total = total + sign * math.prod(a[i, j] for i, j in enumerate(columns))
    return total


HARD_MATRICES = {
    "rank 2": [[2, 1, 0], [4, 2, 0], [1, 3, 5]],
    "rank 2 up to rounding": [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]],
    "rank 1": [[1, 2, 3], [2, 4, 6], [-1, -2, -3]],
    "zero": [[0, 0, 0], [0, 0, 0], [0, 0, 0]],
    "equal singular values": [[0, -3, 0], [3, 0, 0], [0, 0, 3]],
}


class TestDeterminant:
    @pytest.mark.parametrize("order", [1, 2, 3])
    @pytest.mark.parametrize("matrix", HARD_MATRICES.values(), ids=HARD_MATRICES)
    def test_derivatives_are_those_of_the_polynomial(self, matrix, order):
        want = next(derivatives(leibniz, order))(doubles(matrix))
        for derivative in derivatives(linalg.det, order):
            assert_close(derivative(doubles(matrix)), want)

    def test_complex_singular_matrix(self):
        a = (random(3, 1, complex=True) @ random(1, 3, complex=True, seed=1)).requires_grad_()
        assert dg.gradcheck(linalg.det, a, **STRICT)
        assert dg.gradgradcheck(linalg.det, a, check_fwd_over_rev=True)

    def test_batch_of_singular_and_regular_matrices(self):
        batch = leaf([HARD_MATRICES["rank 2 up to rounding"], np.diag([1, 2, 3]).tolist()])
        linalg.det(batch).sum().backward()
        assert_close(batch.grad, dg.vmap(jacrev(leibniz))(batch.detach()))

    def test_cofactors_outlive_a_determinant_that_underflows(self):
        got = jacrev(linalg.det)(doubles([[1e-200, 0], [0, 3e-200]]))
        assert_close(got * 1e200, [[3, 0], [0, 1]])

    def test_small_rows_and_columns_keep_their_accuracy(self):
        a = random(3, 3) * doubles([1e-20, 1, 1e30]) * doubles([[1], [1e25], [1e-15]])
        assert_close(jacrev(linalg.det)(a) / jacrev(leibniz)(a), np.ones((3, 3)))

    def test_small_integers_are_exact(self):
        assert linalg.det(doubles([[0, 3], [3, 0]])).item() == -9

    def test_logarithms(self):
        assert_close(linalg.slogdet(doubles([[1, 2], [2, 4]])), (0.0, -math.inf))
        assert dg.logdet(doubles([[0, 1], [1, 0]])).isnan()


PUSH = [[1, 2, 3], [2, 0, -1], [3, -1, 2]]
#: Functions of the largest value and its vector, which are simple.
TOP_VALUE = {
    "eigvalsh": lambda a: linalg.eigvalsh(a)[2],
    "eigh": lambda a: linalg.eigh(a).eigenvalues[2],
    "eigvals": lambda a: linalg.eigvals(a).real.amax(),
    "svdvals": lambda a: linalg.svdvals(a)[0],
    "norm": lambda a: linalg.matrix_norm(a, 2),
}
TOP_VECTOR = {
    "eigh": lambda a: linalg.eigh(a).eigenvectors[:, 2],
    "eig": lambda a: linalg.eig(a).eigenvectors[:, 2].real,
    "svd U": lambda a: linalg.svd(a).U[:, 0],
    "svd Vh": lambda a: linalg.svd(a).Vh[0],
    "tall svd": lambda a: linalg.svd(dg.cat([a, 0 * a])).U[:3, 0],
    "wide svd": lambda a: linalg.svd(dg.cat([a, 0 * a], 1)).Vh[0, :3],
}


def pushed(t, repeated):
    return doubles([repeated, repeated, 5]).diag() + t * doubles(PUSH)


@pytest.mark.parametrize("repeated", [1, 0])
class TestBesideARepeatedValue:
    @pytest.mark.parametrize("top", TOP_VALUE.values(), ids=TOP_VALUE)
    def test_simple_value(self, top, repeated):
        for order, want in [(1, 2.0), (2, 2 * (3**2 + 1) / (5 - repeated))]:
            for derivative in derivatives(lambda t: top(pushed(t, repeated)), order):
                assert_close(derivative(doubles(0)), want)

    @pytest.mark.parametrize("top", TOP_VECTOR.values(), ids=TOP_VECTOR)
    def test_simple_vector(self, top, repeated):
        def function(t):
            vector = top(pushed(t, repeated))
            return vector[0] * vector[2]

        for derivative in derivatives(function, 1):
            assert_close(derivative(doubles(0)), 3 / (5 - repeated))

    def test_what_needs_the_repeated_vectors_is_nan_and_not_wrong(self, repeated):
        def exponential(t):
            values, vectors = linalg.eigh(pushed(t, repeated))
            return ((vectors * values.exp()) @ vectors.T)[0, 1]

        for derivative in derivatives(exponential, 1):
            assert derivative(doubles(0)).isnan()


class TestConventions:
    @pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 4)])
    @pytest.mark.parametrize("complex", [False, True])
    def test_all_of_a_full_svd_has_its_true_derivative(self, shape, complex):
        a = random(*shape, complex=complex).requires_grad_()
        assert dg.gradcheck(linalg.svd, a, **STRICT)
        assert dg.gradgradcheck(linalg.svd, a, fast_mode=True, check_fwd_over_rev=True)

    @pytest.mark.parametrize("function", [linalg.eig, lambda a: linalg.eigh(a + a.mH)])
    def test_complex_eigenvectors_have_their_true_derivative(self, function):
        a = random(3, 3, complex=True).requires_grad_()
        assert dg.gradcheck(function, a, **STRICT)
        assert dg.gradgradcheck(function, a, fast_mode=True, check_fwd_over_rev=True)

    def test_largest_element_of_a_complex_vector_is_positive(self):
        a = random(4, 4, complex=True)
        for rows in (linalg.eigh(a).eigenvectors.mT, linalg.svd(a).Vh):
            largest = rows.gather(1, rows.abs().argmax(1, keepdim=True))
            assert_close(largest, as_array(largest.abs()))

    def test_complete_qr_where_no_reflection_is_needed(self):
        def extra(a):
            return linalg.qr(a, "complete").Q[:, 2:]

        assert dg.gradcheck(extra, leaf([[2, 1], [0, -3], [0, 0]]), **STRICT)

    @pytest.mark.parametrize("shape", [(4, 4), (2, 3), (3, 2)])
    @pytest.mark.parametrize("complex", [False, True])
    def test_many_small_matrices_are_factorised_as_each_is_alone(self, shape, complex):
        batch = random(5, 8, *shape, complex=complex)
        batch[0, 0, :, 0] = 0
        for function in (linalg.lu_factor_ex, linalg.lu):
            alone = zip(*map(function, batch.flatten(0, 1)), strict=True)
            assert_close([x.flatten(0, 1) for x in function(batch)], [*map(dg.stack, alone)])
        with pytest.raises(linalg.LinAlgError, match=r"at index \[0, 0\]"):
            linalg.lu_factor(batch)

    def test_lu_with_a_last_pivot_of_zero(self):
        assert dg.gradcheck(lambda a: linalg.lu(a)[1:], leaf([[1, 2], [2, 4]]), **STRICT)

    @pytest.mark.parametrize("upper", [False, True])
    @pytest.mark.parametrize("batch", [(), (2,), (9,)])
    def test_only_the_stated_triangle_is_read(self, upper, batch):
        root, b = random(*batch, 3, 3, complex=True), random(3, 2, complex=True)
        a, uplo = root @ root.mH + dg.eye(3), "U" if upper else "L"
        other = dg.ones(3, 3, dtype=dg.bool).triu(1)
        spoilt = dg.where(other.T if upper else other, math.nan, a)
        for function in (
            lambda x: linalg.cholesky(x, upper=upper),
            lambda x: linalg.eigh(x, uplo),
            lambda x: linalg.eigvalsh(x, uplo),
            lambda x: linalg.solve_triangular(x, b, upper=upper),
            lambda x: dg.cholesky_solve(b, x, upper),
            lambda x: dg.cholesky_inverse(x, upper),
        ):
            assert_close(function(spoilt), function(a))

    @pytest.mark.parametrize("function", [linalg.cholesky, linalg.eigvalsh])
    def test_derivative_is_that_among_hermitian_matrices(self, function):
        a = doubles([[4, 1], [1, 3]])
        want = jacrev(lambda x: function((x + x.T) / 2))(a)
        for derivative in derivatives(function, 1):
            assert_close(derivative(a), want)

    def test_nuclear_norm_has_the_subgradient_of_least_norm(self):
        for derivative in derivatives(dg.nuclear_norm, 1):
            assert_close(derivative(doubles([[2, 0], [0, 0]])), [[1, 0], [0, 0]])

    def test_pinv_at_equal_singular_values(self):
        assert dg.gradcheck(linalg.pinv, leaf(np.eye(3, 2)), **STRICT)
        assert dg.gradgradcheck(lambda a: linalg.pinv(a, atol=0.1), leaf(np.eye(3, 2)))

    def test_matrix_exp_is_accurate_for_a_huge_gradient(self):
        _, pull = dg.func.vjp(linalg.matrix_exp, random(3, 3))
        grad = random(3, 3, seed=1)
        assert_close(pull(grad * 1e100)[0] * 1e-100, pull(grad)[0], 1e-13)

    def test_einsum_sums_narrow_integers_in_int64(self):
        x = dg.full((2, 2), 100, dtype=dg.int8)
        assert dg.einsum("ij->", x).item() == 400
        assert dg.einsum("ij,j->", x, x[0]).item() == 40000

    def test_beta_of_zero_ignores_nan(self):
        assert dg.addmm(doubles(math.nan), doubles([[2]]), doubles([[3]]), beta=0).item() == 6

    def test_condition_number_of_a_singular_matrix(self):
        assert linalg.cond(doubles([[1, 2], [2, 4]]), 1).item() == math.inf


class Work(Interpreter):
    """Notes the size of the largest result."""

    largest = 0

    def apply(self, primitive, operands, params, grad):
        result = primitive.bind(operands, params)
        self.largest = max(self.largest, result.numel())
        return result


class TestContractionOrder:
    @pytest.mark.parametrize("count", [3, 8])
    def test_a_chain_is_multiplied_from_its_vector(self, count):
        column, row = random(50, 2), random(2, 50)
        operands = [*[column, row] * count, random(50)]
        labels = [[i, i + 1] for i in range(2 * count)] + [[2 * count]]
        with Work() as work:
            results = [
                dg.einsum(*itertools.chain(*zip(operands, labels, strict=True))),
                linalg.multi_dot(operands),
            ]
        assert work.largest <= column.numel()
        assert_close(results, [np.linalg.multi_dot([as_array(x) for x in operands])] * 2)

    @pytest.mark.parametrize("seed", range(40))
    def test_random_equations(self, seed):
        rng = np.random.default_rng(seed)
        sizes = dict(zip("abcde", rng.integers(1, 4, 5), strict=True))
        terms = ["".join(rng.choice([*sizes], rng.integers(4))) for _ in range(rng.integers(1, 7))]
        output = [
            x for x in rng.permutation([*sizes]) if x in "".join(terms) and rng.random() < 0.4
        ]
        equation = f"{','.join(terms)}->{''.join(output)}"
        arrays = [rng.standard_normal([sizes[x] for x in term]) for term in terms]
        assert_close(dg.einsum(equation, *map(dg.tensor, arrays)), np.einsum(equation, *arrays))


SINGULAR, REGULAR = [[1, 2], [2, 4]], [[2, 1], [1, 2]]


class TestErrors:
    @pytest.mark.parametrize(
        "function",
        [
            linalg.inv,
            linalg.cholesky,
            linalg.lu_factor,
            linalg.ldl_factor,
            lambda a: linalg.solve(a, a),
            lambda a: linalg.matrix_power(a, -2),
            lambda a: linalg.inv_ex(a, check_errors=True),
        ],
    )
    def test_singular_matrix_is_found_in_its_batch(self, function):
        with pytest.raises(linalg.LinAlgError, match="singular|not positive definite"):
            function(doubles(SINGULAR))
        for batched in (function, dg.vmap(function)):
            with pytest.raises(linalg.LinAlgError, match=r"at index \[1\]"):
                batched(doubles([REGULAR, SINGULAR]))

    @pytest.mark.parametrize(
        "function",
        [
            linalg.inv_ex,
            linalg.cholesky_ex,
            linalg.lu_factor_ex,
            linalg.ldl_factor_ex,
            lambda a: linalg.solve_ex(a, a),
        ],
    )
    def test_info_takes_the_place_of_the_error(self, function):
        results = function(doubles([REGULAR, SINGULAR]))
        assert results.info.tolist() == [0, 2]
        assert_close(results[0][0], function(doubles(REGULAR))[0])

    @pytest.mark.parametrize("bad", [math.nan, math.inf])
    @pytest.mark.parametrize(
        "function", [linalg.eigvalsh, linalg.eigh, linalg.eig, linalg.svd, linalg.pinv]
    )
    def test_iterations_refuse_what_is_not_finite(self, function, bad):
        with pytest.raises(linalg.LinAlgError, match="must be finite"):
            function(doubles([[bad, 0], [0, 1]]))

    def test_nan_spreads_where_nothing_iterates(self):
        a = doubles([REGULAR, [[math.nan, 0], [0, 1]]])
        for function in (linalg.matrix_exp, jacrev(linalg.det), dg.func.hessian(linalg.det)):
            assert dg.vmap(function)(a).flatten(1).isnan().any(1).tolist() == [False, True]
        assert linalg.cholesky_ex(a).info.tolist() == [0, 1]

    @pytest.mark.parametrize("solve", [linalg.lu_solve, linalg.ldl_solve])
    @pytest.mark.parametrize("pivots", [[0, 1], [1, 3], [-1, 2], [-3, -3]])
    def test_wrong_pivots_never_reach_lapack(self, solve, pivots):
        with pytest.raises(RuntimeError, match="pivots"):
            solve(doubles(REGULAR), dg.tensor(pivots, dtype=dg.int32), doubles(REGULAR))

    def test_ldl_has_no_derivative(self):
        with pytest.raises(NotImplementedError, match="ldl_factor has no derivative"):
            linalg.ldl_factor(leaf(REGULAR)).LD.sum().backward()

    @pytest.mark.parametrize(
        ("call", "message"),
        [
            (lambda x: dg.mm(x, x), r"mm: shapes \(2, 3\) and \(2, 3\)"),
            (lambda x: dg.dot(x, x), "dot: expected 1 and 1 dimensions"),
            (lambda x: dg.mv(x, x[0].float()), "mv: operands must have one dtype"),
            (lambda x: dg.addmm(x[None, :, :2], x, x.T), "addmm: input of shape"),
            (lambda x: dg.cross(x[:, :2], x[:, :2]), "cross: .* size 3"),
            (lambda x: dg.tensordot(x, x, 1), "tensordot: dim 1 of shape"),
            (lambda x: dg.tensordot(x, x, ([0, 0], [0, 1])), "none twice"),
            (lambda x: linalg.multi_dot([x, x]), "no chain"),
            (lambda x: dg.einsum("ij,jk", x, x), "'j' has size 2 in operand 1"),
            (lambda x: dg.einsum("ii", x[:1]), "'i' has size 3 in operand 0"),
            (lambda x: dg.einsum("i", x), "needs a letter for each dim"),
            (lambda x: dg.einsum("ij->ik", x), "'k' in the result"),
            (lambda x: dg.einsum("i.j", x), "cannot read"),
            (lambda x: dg.einsum("ij,j", x), "has 2 operands, got 1"),
            (linalg.inv, "linalg.inv: expected square matrices"),
            (lambda x: linalg.svd(x.long()), "linalg.svd: .* got dualgrad.int64"),
            (lambda x: linalg.qr(x[0]), "linalg.qr: expected a matrix"),
            (lambda x: linalg.qr(x, "full"), "mode must be"),
            (lambda x: linalg.eigh(x[:, :2], "X"), "UPLO must be"),
            (lambda x: linalg.solve(x[:, :2], x.T), "with 2 rows"),
            (lambda x: linalg.lstsq(x, x.T), "as many rows"),
            (lambda x: linalg.matrix_norm(x, 3), "order must be one of"),
        ],
    )
    def test_invalid_arguments(self, call, message):
        with pytest.raises(RuntimeError, match=message):
            call(random(2, 3))


@pytest.mark.parametrize("complex", [False, True])
@pytest.mark.parametrize("count", [2, 20])
def test_reflections_of_few_and_of_many_matrices(count, complex):
    matrices, sides = random(count, 4, 3, complex=complex), random(count, 4, 2, complex=complex)
    packed, tau = matrices.geqrf()
    q = np.linalg.qr(as_array(matrices), "complete").Q
    assert_close(linalg.householder_product(packed, tau), q[..., :3])
    assert_close(packed.ormqr(tau, sides), q @ as_array(sides))
    assert_close(packed.ormqr(tau, sides, transpose=True), q.conj().mT @ as_array(sides))


@pytest.mark.parametrize(
    ("dtype", "a", "b"), [(dg.float32, 1e-30, 3e-15), (dg.float64, 1e-300, 3e-23)]
)
def test_a_determinant_survives_a_tiny_partial_product(dtype, a, b):
    matrix = dg.tensor([a, b, 1 / a], dtype=dtype).diag()
    assert linalg.det(matrix).item() / b == pytest.approx(1, 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex128])
def test_exponentials_of_a_stack_with_every_size_of_norm(dtype):
    rng = np.random.default_rng(0)
    sizes = np.array([0, 1e-9, 0.01, 0.1, 0.4, 1, 5])[:, None, None]
    values = rng.normal(size=(7, 4, 4)) * sizes * (1 + 1j if dtype is np.complex128 else 1)
    stiff = np.diag([-1e20, -30, 0, 1])[None]
    stack = np.concatenate([values, stiff, stiff + np.nan]).astype(dtype)
    got, eps = dg.matrix_exp(dg.from_numpy(stack)).numpy(), np.finfo(dtype).eps
    want = scipy.linalg.expm(stack[:-1].astype(np.promote_types(dtype, np.float64)))
    assert (abs(got[:-1] - want).max((1, 2)) <= 8 * eps * abs(want).max((1, 2))).all()
    assert np.isnan(got[-1]).all()


def test_an_exponential_that_overflows_keeps_its_other_elements():
    assert_close(dg.tensor([[2000.0, 1], [0, 0]]).matrix_exp(), [[math.inf, math.inf], [0, 1]])
    assert_close(dg.tensor([2000.0, 0]).diag().matrix_exp(), [[math.inf, 0], [0, 1]])


def test_the_exponential_of_stiff_rates_gives_probabilities():
    assert_close(dg.tensor([[-6e4, 6e4], [1, -1]]).matrix_exp().sum(1), [1, 1], 1e-6)


@pytest.mark.parametrize("scale", [1e-300, 1e-140, 1e140, 1e300])
@pytest.mark.parametrize("phase", [1, 1j])
def test_spectra_at_extreme_scales(scale, phase):
    x = dg.from_numpy(np.array([[1.0, 2], [3, 4]]) * phase)
    for values in (linalg.eigvals, linalg.eigvalsh, linalg.svdvals, lambda x: linalg.eig(x)[0]):
        got, want = values(x * scale).abs() / scale, values(x).abs()
        assert_close(got.sort().values, want.sort().values, 1e-12)


@pytest.mark.parametrize("shape", [(6, 6), (9, 4), (4, 9), (50, 40)])
@pytest.mark.parametrize("least", [1, 1e-3, 1e-7, 0])
@pytest.mark.parametrize("scale", [1, 1e-170, 1e170])
def test_a_pseudoinverse_cuts_off_the_same_alone_as_in_a_stack(shape, least, scale):
    u, values, vh = np.linalg.svd(np.random.default_rng(0).normal(size=shape), False)
    values = np.array([*np.ones(len(values) - 1), least]) * scale
    x = dg.from_numpy(u * values @ vh)
    for options in ({}, {"rtol": 1e-5}, {"atol": 1e-5 * scale}):
        alone, stacked = dg.linalg.pinv(x, **options), dg.linalg.pinv(x[None], **options)[0]
        assert_close(alone / stacked.abs().max(), stacked / stacked.abs().max(), 1e-7)
    rank = dg.linalg.lstsq(x, x, 1e-5).rank
    assert rank.item() == min(shape) - (least < 1e-5)


@pytest.mark.parametrize("dtype", [dg.float32, dg.float64, dg.complex64], ids=str)
def test_one_small_matrix_decomposes_as_it_does_in_a_stack(dtype):
    x = dg.randn(7, 7, dtype=dtype)
    cases = [(dg.linalg.eig, x), (dg.linalg.eigh, x)]
    cases += [(f, y) for f in (dg.linalg.qr, dg.geqrf, dg.linalg.svd) for y in (x[:4], x[:, :4])]
    for function, matrix in cases:
        for alone, stacked in zip(function(matrix), function(matrix[None]), strict=True):
            assert alone.dtype is stacked.dtype
            assert_close(alone.abs(), stacked[0].abs(), 1e-4)
    values, vectors = dg.linalg.eig(x)
    assert_close(x.to(values.dtype) @ vectors, vectors * values, 1e-4)
