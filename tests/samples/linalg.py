import math

import numpy as np
import scipy.linalg

import dualgrad as dg
from tests.samples.record import Op, call

_SHAPES = [
    ((2, 3), (3, 2)),
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (2, 3, 2)),
    ((2, 2, 3), (3, 2)),
    ((2, 1, 2, 1), (2, 1, 2)),
    ((2, 0), (0, 2)),
]
SQUARE = [(3, 3), (2, 2, 2), (0, 0), (0, 2, 2)]
ANY_SHAPE = [(3, 3), (4, 2), (2, 2, 3), (0, 2)]
SYSTEMS = [((3, 3), (3, 2)), ((2, 2), (2, 2, 1)), ((2, 1, 2, 2), (2, 2, 1)), ((0, 0), (0, 2))]


def shaped(*shapes, **kwargs):
    """Cases with random operands of the given shapes."""
    return lambda t: [call(*(t(*shape) for shape in each), **kwargs) for each in shapes]


def regular(t, *shape):
    """Matrices that are far from singular, as are their triangles."""
    return t(*shape, low=-1, high=1) + t.of(3 * np.eye(*shape[-2:]))


def shuffled(t, *shape):
    """The same with their rows reversed, so that elimination has to swap them."""
    return regular(t, *shape).flip(-2)


def definite(t, *shape):
    root = regular(t, *shape)
    return root @ root.mH


def each(make, shapes=SQUARE, *others):
    """Cases of one matrix: each shape, then the first with each set of keywords."""
    return lambda t: [
        *(call(make(t, *shape)) for shape in shapes),
        *(call(make(t, *shapes[0]), **keywords) for keywords in others),
    ]


def plain(t, *shape):
    return t(*shape)


def systems(t, **kwargs):
    return [call(regular(t, *a), t(*b), **kwargs) for a, b in SYSTEMS]


def sides_first(t, *others):
    cases = [call(t(*b), regular(t, *a)) for a, b in SYSTEMS]
    return [*cases, *(call(t(2, 2), regular(t, 2, 2), **keywords) for keywords in others)]


def hermitian(function, input, **kwargs):
    return function((input + input.mH) / 2, **kwargs)


def eigenpairs(function, input, **kwargs):
    values, vectors = function(input, **kwargs)
    return values, vectors.unsqueeze(-2) * vectors.conj().unsqueeze(-3)


def by_size(function, input):
    """An order for the eigenvalues that neither rounding nor conjugate pairs can upset."""
    results = function(input)
    values = results[0] if isinstance(results, tuple) else results
    order = (values * (1 + 0.37j)).real.argsort(-1)
    if not isinstance(results, tuple):
        return values.gather(-1, order)
    vectors = results[1].gather(-1, order.unsqueeze(-2).expand(input.shape))
    return values.gather(-1, order), vectors.unsqueeze(-2) * vectors.conj().unsqueeze(-3)


def singular_triples(u, values, vh):
    size = values.shape[-1]
    pairs = u[..., :size].unsqueeze(-2) * vh[..., :size, :].mT.unsqueeze(-3)
    return values, pairs, u[..., size:] @ u[..., size:].mH, vh[..., size:, :].mH @ vh[..., size:, :]


def old_singular_triples(function, input, **kwargs):
    u, values, v = function(input, **kwargs)
    return singular_triples(u, values, v.mH)


def einsums(t):
    return [
        call("ij,jk->ik", t(2, 3), t(3, 2)),
        call("bij, bjk -> kbi", t(2, 2, 3), t(1, 3, 2)),
        call("i,j", t(2), t(3)),
        call("iij,jk", t(2, 2, 3), t(3, 2)),
        call("...ij,...j->i...", t(2, 1, 2, 2), t(2, 2)),
        call("ij,jk,kl,l,->", t(2, 3), t(3, 2), t(2, 2), t(2), t()),
        call("ij->ji", t.strided(2, 3)),
        call("ij,jk,kl", t(2, 0), t(0, 2), t(2, 2)),
    ]


def accumulating(name, product, *shapes):
    def cases(t):
        result = product(*(np.zeros(shape) for shape in shapes)).shape
        return [
            call(t(*result), *(t(*shape) for shape in shapes)),
            call(t(), *(t(*shape) for shape in shapes), beta=2, alpha=-3),
            call(t(*result), *(t(*shape) for shape in shapes), beta=0),
        ]

    return Op(name, cases, lambda x, a, b, beta=1, alpha=1: beta * x + alpha * product(a, b), "fci")


def lu_systems(t, *others):
    def case(a, b, **keywords):
        return call(*dg.linalg.lu_factor(shuffled(t, *a)), t(*b), **keywords)

    return [*(case(a, b) for a, b in SYSTEMS), *(case((3, 3), (3, 3), **k) for k in others)]


def reflections(t, *shape):
    return dg.geqrf(t(*shape))


def symmetric(t, *shape):
    return t.fixed(hermitian(lambda x: x, t(*shape)))


def ldl_systems(t):
    def case(a, b, **keywords):
        factors, pivots = dg.linalg.ldl_factor(symmetric(t, *a), **keywords)
        return call(t.fixed(factors), pivots, t(*b), **keywords)

    return [case((3, 3), (3, 2)), case((2, 3, 3), (2, 3, 1), hermitian=True)]


ORDERS = ["nuc", 1, -1, 2, -2, math.inf, -math.inf]
UPPER, BOTH = {"upper": True}, {"left": False, "adjoint": True}

PRODUCTS = [
    Op("matmul", shaped(*_SHAPES), np.matmul, "fci"),
    Op("mm", shaped([(2, 3), (3, 2)], [(2, 0), (0, 1)]), np.matmul, "fci"),
    Op("bmm", shaped([(2, 2, 3), (2, 3, 1)], [(0, 1, 2), (0, 2, 1)]), np.matmul, "fci"),
    Op("mv", shaped([(2, 3), (3,)], [(2, 0), (0,)]), np.matmul, "fci"),
    Op("dot", shaped([(3,), (3,)], [(0,), (0,)]), np.dot, "fci"),
    Op("vdot", shaped([(3,), (3,)]), np.vdot, "fci"),
    Op("linalg.vecdot", shaped([(2, 3), (3,)], [(2, 0), (1, 0)]), np.vecdot, "fc"),
    Op("outer", shaped([(2,), (3,)], [(0,), (2,)]), np.outer, "fcib"),
    Op("inner", shaped([(2, 3), (2, 1, 3)], [(), (2,)], [(3,), (3,)]), np.inner, "fci"),
    Op("kron", shaped([(2, 2), (1, 3)], [(2,), (2, 2)], [(), ()]), np.kron, "fci"),
    Op("cross", shaped([(2, 3), (2, 3)]), np.cross, "fci"),
    Op("linalg.cross", shaped([(2, 3), (1, 3)]), np.cross, "fci"),
    Op("trace", shaped([(2, 3)], [(0, 2)]), np.trace, "fci"),
    Op("linalg.diagonal", shaped([(2, 2, 3)], offset=1), np.linalg.diagonal, "fci"),
    Op("linalg.vander", shaped([(3,)]), lambda x: np.vander(x, increasing=True), "fci"),
    accumulating("addmm", np.matmul, (2, 3), (3, 2)),
    accumulating("addmv", np.matmul, (2, 3), (3,)),
    accumulating("baddbmm", np.matmul, (2, 1, 3), (2, 3, 2)),
    accumulating("addbmm", lambda a, b: (a @ b).sum(0), (2, 2, 3), (2, 3, 2)),
    accumulating("addr", np.outer, (2,), (3,)),
    Op("einsum", einsums, np.einsum, "fci"),
    Op(
        "tensordot",
        lambda t: [
            call(t(2, 3, 2), t(3, 2), 2),
            call(t(2, 3, 2), t(2, 1, 3), ([1, 0], [2, 0])),
            call(t(2), t(3), 0),
        ],
        np.tensordot,
        "fci",
    ),
    Op(
        "linalg.multi_dot",
        lambda t: [call([t(2), t(2, 3), t(3, 2), t(2)]), call([t(3, 1), t(1, 3), t(3, 2)])],
        np.linalg.multi_dot,
        "fci",
    ),
    Op("chain_matmul", shaped([(2, 3), (3, 1), (1, 2)], [(2, 2)]), dtypes="fci"),
]

SOLVERS = [
    Op(
        "linalg.solve",
        lambda t: [*systems(t), call(shuffled(t, 3, 3), t(3))],
        np.linalg.solve,
        "fc",
    ),
    Op(
        "linalg.solve_ex",
        lambda t: [call(regular(t, 3, 3), t(2, 3), left=False), call(regular(t, 3, 2, 2), t(3, 2))],
        dtypes="fc",
    ),
    Op("linalg.inv", each(shuffled), np.linalg.inv, "fc"),
    Op("inverse", each(shuffled, SQUARE[:1]), np.linalg.inv),
    Op("linalg.inv_ex", each(shuffled, SQUARE[:2])),
    Op(
        "linalg.tensorinv", lambda t: [call(regular(t, 4, 4).reshape(2, 2, 4))], np.linalg.tensorinv
    ),
    Op(
        "linalg.tensorsolve",
        lambda t: [call(regular(t, 4, 4).reshape(2, 2, 4), t(4), (0, 1))],
        np.linalg.tensorsolve,
    ),
    Op(
        "linalg.solve_triangular",
        lambda t: [
            *systems(t, upper=False),
            call(regular(t, 3, 3).mT, t(2, 3), upper=True, left=False),
            call(t(5, 2, 2), t(2, 1), upper=True, unitriangular=True),
        ],
        dtypes="fc",
    ),
    Op(
        "triangular_solve",
        lambda t: sides_first(t, {"transpose": True}, {"upper": False, "unitriangular": True}),
        dtypes="fc",
    ),
    Op("cholesky_solve", lambda t: sides_first(t, UPPER), dtypes="fc"),
    Op("cholesky_inverse", each(lambda *a: dg.linalg.cholesky(definite(*a))), dtypes="fc"),
    Op("linalg.lu_solve", lambda t: lu_systems(t, {"left": False}, BOTH), dtypes="fc"),
    Op("lu_solve", lambda t: [call(t(3, 2), *dg.linalg.lu_factor(shuffled(t, 3, 3)))]),
    Op("linalg.ldl_solve", ldl_systems, dtypes="fc"),
    Op("linalg.pinv", each(plain, ANY_SHAPE, {"hermitian": True}), dtypes="fc"),
    Op(
        "linalg.pinv",
        lambda t: [
            call(t(*s, low=-0.1, high=0.1) + t.of(np.eye(*s) * [3, 2, 0]), atol=1)
            for s in [(4, 3), (3, 3)]
        ],
        dtypes="fc",
        variant="truncated",
    ),
    Op(
        "pinverse",
        shaped([(3, 1), (1, 4)]),
        dtypes="fc",
        through=lambda function, a, b: function(a @ b, 1e-5),
    ),
    Op(
        "linalg.matrix_rank",
        each(plain, ANY_SHAPE, {"hermitian": True}, {"rtol": 0.5}),
        dtypes="fc",
    ),
    Op(
        "linalg.lstsq",
        lambda t: [
            call(t(4, 2), t(4, 2), driver="gelsd"),
            call(t(2, 4, 2), t(2, 4), driver="gels"),
            call(t(2, 3), t(2, 1)),
        ],
        dtypes="fc",
    ),
]

FACTORISATIONS = [
    Op("linalg.cholesky", each(definite, SQUARE, UPPER), np.linalg.cholesky, "fc", hermitian),
    Op("linalg.cholesky_ex", each(definite, SQUARE[:2], UPPER), through=hermitian),
    Op("cholesky", each(definite, SQUARE[:1], UPPER), np.linalg.cholesky, through=hermitian),
    Op("linalg.lu", each(shuffled, ANY_SHAPE), dtypes="fc"),
    Op("linalg.lu_factor", each(shuffled, ANY_SHAPE)),
    Op("linalg.lu_factor_ex", each(shuffled, [(3, 2, 2)])),
    Op("lu_unpack", lambda t: [call(*dg.linalg.lu_factor(t(*s))) for s in ANY_SHAPE]),
    Op("linalg.ldl_factor", each(symmetric, SQUARE[:2], {"hermitian": True}), dtypes="fc"),
    Op("linalg.ldl_factor_ex", each(symmetric, SQUARE[:2])),
    Op(
        "linalg.qr",
        each(plain, [(4, 2), (3, 3), (2, 2, 3), (0, 2)], {"mode": "complete"}, {"mode": "r"}),
        dtypes="fc",
    ),
    Op("qr", each(plain, [(2, 3, 2)], {"some": False})),
    Op("geqrf", each(plain, ANY_SHAPE), dtypes="fc"),
    Op(
        "linalg.householder_product",
        lambda t: [call(*reflections(t, 2, 3, 2)), call(t(3, 3), t(2)), call(t(2, 2), t(0))],
        dtypes="fc",
    ),
    Op(
        "ormqr",
        lambda t: [
            call(*reflections(t, 3, 2), t(3, 2)),
            call(*reflections(t, 2, 3), t(1, 2), left=False, transpose=True),
        ],
        dtypes="fc",
    ),
    Op(
        "linalg.eigh",
        each(plain, SQUARE, {"UPLO": "U"}),
        dtypes="fc",
        through=lambda function, x, **kwargs: eigenpairs(function, x + x.mH, **kwargs),
    ),
    Op(
        "linalg.eigvalsh",
        each(definite, SQUARE, {"UPLO": "U"}),
        np.linalg.eigvalsh,
        "fc",
        hermitian,
    ),
    Op("linalg.eig", each(plain), dtypes="fc", through=by_size),
    Op("linalg.eigvals", each(plain), dtypes="fc", through=by_size),
    Op(
        "linalg.svd",
        each(plain, [(4, 2), (3, 3), (2, 2, 3), (0, 2)], {"full_matrices": False}),
        dtypes="fc",
        through=lambda function, x, **kwargs: singular_triples(*function(x, **kwargs)),
    ),
    Op(
        "svd",
        each(plain, [(3, 2)], {"some": False}, {"compute_uv": False}),
        through=old_singular_triples,
    ),
    Op("linalg.svdvals", each(plain, ANY_SHAPE), np.linalg.svdvals, "fc"),
]

FUNCTIONS = [
    Op("linalg.det", each(plain, [*SQUARE, (1, 1)]), np.linalg.det, "fc"),
    Op("linalg.slogdet", each(shuffled), np.linalg.slogdet, "fc"),
    Op("det", each(plain, SQUARE[:1]), np.linalg.det),
    Op("slogdet", each(shuffled, SQUARE[:1]), np.linalg.slogdet),
    Op("logdet", each(regular), lambda x: np.log(np.linalg.det(x)), "fc"),
    Op("linalg.matrix_exp", each(plain, SQUARE[:3]), scipy.linalg.expm, "fc"),
    Op(
        "linalg.matrix_power",
        lambda t: [call(regular(t, 2, 2, 2) / 3, n) for n in (0, 1, 5, -2)],
        np.linalg.matrix_power,
        "fc",
    ),
    Op(
        "linalg.matrix_norm",
        each(plain, [(2, 2, 3)], *({"ord": p} for p in ORDERS)),
        np.linalg.matrix_norm,
        "fc",
    ),
    Op(
        "linalg.norm",
        lambda t: [
            call(t(2, 1, 3)),
            call(t(3), 1),
            call(t(2, 3), 2),
            call(t(2, 2, 3), 1, (2, 0), True),
        ],
        np.linalg.norm,
    ),
    Op("frobenius_norm", lambda t: [call(t(2, 3), [1]), call(t(2, 3), [0, 1], True)]),
    Op("nuclear_norm", lambda t: [call(t(2, 3)), call(t(2, 2, 3), [0, 2], True)]),
    Op("linalg.cond", each(regular, SQUARE[:2], *({"p": p} for p in ORDERS)), np.linalg.cond),
]

OPS = [*PRODUCTS, *SOLVERS, *FACTORISATIONS, *FUNCTIONS]
