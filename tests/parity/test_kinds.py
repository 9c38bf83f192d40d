"""Sparse, nested and quantized tensors against PyTorch's: values, gradients and tangents.

A case is a function of the library and of dense tensors. PyTorch has no forward mode for most of
these, so tangents are held against its gradients, whose adjoint they must be.
"""

import inspect

import numpy as np
import pytest
import torch

import dualgrad as dg

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PLACES = [[0, 2, 2, 3, 0], [1, 0, 5, 2, 1]]  # Unsorted, and the first entry repeats.
POINTERS, COLUMNS = [0, 2, 2, 4, 5], [1, 3, 0, 5, 2]
#: The shape of each argument, by its name.
SHAPES = {"v": (5,), "u": (5,), "h": (5, 3), "k": (3, 2, 3), "x": (4, 6), "y": (6, 3), "z": (4, 3)}
SHAPES |= {"a": (2, 4), "b": (5, 4), "w": (3, 4), "c": (3,), "t": (2, 4, 6), "s": (2, 6, 3)}


def coo(lib, v):
    return lib.sparse_coo_tensor(PLACES, v, (4, 6, *v.shape[1:]))


def csr(lib, v):
    return lib.sparse_csr_tensor(lib.tensor(POINTERS), lib.tensor(COLUMNS), v, (4, 6))


def nest(lib, *parts):
    return lib.nested.as_nested_tensor(list(parts))


def described(lib, y):
    """Dense tensors and plain values that say all about a result."""
    if isinstance(y, tuple | list):
        return [part for each in y for part in described(lib, each)]
    if not isinstance(y, lib.Tensor):
        return [str(y).replace(lib.__name__, "")]
    if y.is_nested:
        return ["nested", *y.unbind()]
    if y.is_quantized:
        whole = y.qscheme() == lib.per_tensor_affine
        grid = (y.q_zero_point(), lib.tensor(y.q_scale())) if whole else y.q_per_channel_axis()
        return described(lib, [y.dtype, y.qscheme(), grid, y.int_repr(), y.dequantize()])
    return [*described(lib, y.layout), y.to_dense()]


def run(lib, case, dtype):
    rng = np.random.default_rng(0)
    names = list(inspect.signature(case).parameters)[1:]
    inputs = [lib.tensor(rng.normal(size=SHAPES[n]).astype(dtype)).requires_grad_() for n in names]
    return inputs, described(lib, case(lib, *inputs))


def compare(case, dtype="float64", slopes=True):
    tolerance = {"rtol": 1e-9, "atol": 1e-9} if dtype == "float64" else {"rtol": 2e-5, "atol": 1e-5}
    (inputs, ours), (their_inputs, theirs) = run(dg, case, dtype), run(torch, case, dtype)
    for got, want in zip(ours, theirs, strict=True):
        if isinstance(want, str):
            assert got == want
        else:
            arrays = got.detach().numpy(), want.detach().numpy()
            np.testing.assert_allclose(*arrays, **tolerance, strict=True)
    if not slopes:
        return
    live = [i for i, y in enumerate(theirs) if getattr(y, "requires_grad", False)]
    rng = np.random.default_rng(1)
    weights = [rng.normal(size=tuple(theirs[i].shape)).astype(dtype) for i in live]

    def loss(lib, outputs):
        return sum((outputs[i] * lib.tensor(w)).sum() for i, w in zip(live, weights, strict=True))

    wanted = [g.to_dense().numpy() for g in torch.autograd.grad(loss(torch, theirs), their_inputs)]
    for got, want in zip(dg.autograd.grad(loss(dg, ours), inputs), wanted, strict=True):
        np.testing.assert_allclose(got.numpy(), want, **tolerance)
    directions = [rng.normal(size=g.shape).astype(dtype) for g in wanted]
    _, slope = dg.func.jvp(
        lambda *xs: loss(dg, described(dg, case(dg, *xs))),
        tuple(inputs),
        tuple(map(dg.tensor, directions)),
    )
    expected = sum((g * d).sum() for g, d in zip(wanted, directions, strict=True))
    assert slope.item() == pytest.approx(
        expected, rel=10 * tolerance["rtol"], abs=tolerance["atol"]
    )


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


def copied(lib, part, y):
    """PyTorch has the names of these copies, but no sparse kernels for them."""
    return getattr(y, part)().clone() if lib is torch else getattr(lib, f"{part}_copy")(y)


def holes(x):
    return (x * (x > 0.3)).detach()


def compressed(y, by_row):
    parts = (y.crow_indices(), y.col_indices()) if by_row else (y.ccol_indices(), y.row_indices())
    return y, *parts, y.values(), y._nnz(), y.sparse_dim(), y.dense_dim()


@cases({
    "sparse_coo_tensor": lambda lib, v, h: (coo(lib, v), coo(lib, h)),
    "sparse_csr_tensor": lambda lib, v: csr(lib, v),
    "values": lambda lib, v, u: (coo(lib, v).coalesce().values(), csr(lib, u).values()),
    "values_copy": lambda lib, v: copied(lib, "values", coo(lib, v).coalesce()),
    "to_sparse": lambda lib, x: (x.to_sparse(), x.to_sparse(1), x.to_sparse_csr()),
    "to_sparse_csc": lambda lib, x: x.to_sparse_csc(),
    "to_sparse_bsr": lambda lib, x: (x.to_sparse_bsr((2, 3)), x.to_sparse_bsc((2, 2))),
    "sparse_mask": lambda lib, x: x.sparse_mask(holes(x).to_sparse()),
    "mm": lambda lib, v, y: lib.sparse.mm(coo(lib, v), y),
    "mm of csr": lambda lib, v, y: lib.sparse.mm(csr(lib, v), y),
    "mm of two": lambda lib, v, u: lib.sparse.mm(coo(lib, v), coo(lib, u).t()),
    "mm mean": lambda lib, v, y: lib.sparse.mm(csr(lib, v), y, "mean"),
    "mm amax": lambda lib, v, y: lib.sparse.mm(csr(lib, v), y, "amax"),
    "matmul": lambda lib, v, y, w: (coo(lib, v) @ y, w @ coo(lib, v), coo(lib, v) @ y[:, 0]),
    "addmm": lambda lib, z, v, y: lib.sparse.addmm(z, coo(lib, v), y, beta=0.5, alpha=2),
    "sampled_addmm": lambda lib, v, z, y: lib.sparse.sampled_addmm(csr(lib, v), z, y.T, alpha=3),
    "sum": lambda lib, h: [lib.sparse.sum(coo(lib, h), d) for d in (0, 2, (1, 2), (0, 1))],
    "sum of all": lambda lib, v: lib.sparse.sum(coo(lib, v)),
    "softmax": lambda lib, h: [lib.sparse.softmax(coo(lib, h), d) for d in range(3)],
    "log_softmax": lambda lib, h: [lib.sparse.log_softmax(coo(lib, h), d) for d in range(3)],
    "scaling": lambda lib, v: (2 * coo(lib, v), coo(lib, v) / 3, -coo(lib, v)),
    "add": lambda lib, v, u, x: (coo(lib, v) - coo(lib, u), x + coo(lib, v)),
    "mul": lambda lib, v, u: coo(lib, v) * coo(lib, u),
    "t": lambda lib, v: coo(lib, v).t(),
})  # fmt: skip
def test_sparse_with_derivatives(case):
    compare(case)


def resized(lib, v):
    other, empty = (
        lib.sparse_coo_tensor([[1], [1]], [2.0], (7, 8)),
        lib.sparse_coo_tensor(size=(2,)),
    )
    return (
        coo(lib, v.detach()).sparse_resize_((5, 9), 2, 0),
        coo(lib, v.detach()).sparse_resize_and_clear_((2, 3, 2), 1, 2),
        coo(lib, v.detach()).resize_as_sparse_(other),
        empty.resize_as_sparse_(other),
        coo(lib, v.detach()).copy_(other),
    )


def blocks(lib):
    return lib.tensor([0, 1, 3]), lib.tensor([1, 0, 1])


@cases({
    "parts": lambda lib, h: [(y._indices(), y._values(), y._nnz(), y.is_coalesced(), y.sparse_dim(),
                              y.dense_dim()) for y in (coo(lib, h), coo(lib, h).coalesce())],
    "indices": lambda lib, v: ((y := coo(lib, v).coalesce()).indices(), copied(lib, "indices", y)),
    "dense parts": lambda lib, x: (x.sparse_dim(), x.dense_dim(), x.to_dense()),
    "inferred size": lambda lib, v: lib.sparse_coo_tensor(PLACES, v),
    "sparse_csc_tensor": lambda lib, v: compressed(
        lib.sparse_csc_tensor(POINTERS, COLUMNS, v), False),
    "sparse_bsr_tensor": lambda lib, k: compressed(lib.sparse_bsr_tensor(*blocks(lib), k), True),
    "sparse_bsc_tensor": lambda lib, k: compressed(lib.sparse_bsc_tensor(*blocks(lib), k), False),
    "sparse_compressed_tensor": lambda lib, h: lib.sparse_compressed_tensor(
        POINTERS, COLUMNS, h, (4, 7, 3), layout=lib.sparse_csr),
    "by row": lambda lib, x, t: [compressed(y, True) for y in (
        holes(x).to_sparse_csr(), holes(x).to_sparse_bsr((2, 1)), t.to_sparse_csr(),
        holes(t).to_sparse_csr(1), holes(x).to_sparse().to_sparse_csr())],
    "by column": lambda lib, x, t: [compressed(y, False) for y in (
        holes(x).to_sparse_csc(), holes(x).to_sparse_bsc((1, 2)), t.to_sparse_bsc((2, 3)),
        holes(x).to_sparse_csr().t(), holes(x).to_sparse_bsr((2, 3)).transpose(0, 1))],
    "copies": lambda lib, v: (
        copied(lib, "crow_indices", y := csr(lib, v)), copied(lib, "col_indices", y),
        copied(lib, "ccol_indices", y.t()), copied(lib, "row_indices", y.t())),
    "spdiags": lambda lib, w: [lib.sparse.spdiags(w.detach(), lib.tensor([0, -2, 1]), shape, form)
                               for shape, form in (((3, 5), None), ((5, 4), lib.sparse_csr))],
    "hspmm": lambda lib, v, y: (r := lib.hspmm(coo(lib, v), y), r._indices(), r._values()),
    "smm": lambda lib, v, y: (r := lib.smm(coo(lib, v), y), r._nnz(), coo(lib, v).smm(y)),
    "sspaddmm": lambda lib, z, v, y: [f(z.to_sparse(), coo(lib, v), y, beta=2, alpha=3)
                                      for f in (lib.sspaddmm, lib.Tensor.sspaddmm)],
    "bmm": lambda lib, t, s: lib.bmm(holes(t).to_sparse(), s),
    "selecting": lambda lib, h: (
        coo(lib, h)[2], coo(lib, h)[0, 1], coo(lib, h).index_select(1, lib.tensor([1, 5, 1])),
        lib.cat([coo(lib, h), coo(lib, h)], 1), lib.zeros_like(coo(lib, h))),
    "pointwise": lambda lib, v, x: (coo(lib, v).sin(), lib.abs(csr(lib, v)), coo(lib, v) ** 2,
                                    coo(lib, v) * x, coo(lib, v).detach().norm()),
    "resizing": resized,
})  # fmt: skip
def test_sparse_values(case):
    compare(case, slopes=False)


@pytest.mark.parametrize("layer", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adagrad", {"lr_decay": 0.1}),
        ("SparseAdam", {"eps": 1e-3}),
        ("SparseAdam", {"maximize": True}),
    ],
)
def test_training_with_sparse_gradients(layer, name, settings):
    def train(lib):
        rng = np.random.default_rng(0)
        start = lib.tensor(rng.normal(size=(12, 3)))
        table = getattr(lib.nn, layer).from_pretrained(start, False, padding_idx=1, sparse=True)
        optimizer = getattr(lib.optim, name)(table.parameters(), lr=0.1, **settings)
        for _ in range(5):
            optimizer.zero_grad()
            for _ in range(2):
                table(lib.tensor(rng.integers(12, size=(2, 3)))).sin().sum().backward()
            optimizer.step()
        grad = table.weight.grad.coalesce()
        return [x.detach().numpy() for x in (table.weight, grad.indices(), grad.values())]

    for got, want in zip(train(dg), train(torch), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9)


def attention(lib, a, b):
    heads = lib.nested.as_nested_tensor([a, b], layout=lib.jagged).unflatten(-1, (2, 2))
    heads = heads.transpose(1, 2)
    return lib.nn.functional.scaled_dot_product_attention(heads, heads * 2, heads.sin())


@cases({
    "as_nested_tensor": lambda lib, a, b: nest(lib, a, b),
    "to_padded_tensor": lambda lib, a, b, y: (
        nest(lib, a, b).to_padded_tensor(-1.0), nest(lib, a, b).to_padded_tensor(0.0, (2, 6, 5)),
        lib.nested.to_padded_tensor(nest(lib, a, y), 2.0)),
    "pointwise": lambda lib, a, b: lib.nn.functional.gelu(n := nest(lib, a, b)) * n + n.relu(),
    "linear": lambda lib, a, b, w, c: lib.nn.functional.linear(nest(lib, a, b), w, c),
    "softmax": lambda lib, a, b: [lib.softmax(nest(lib, a, b), dim) for dim in (1, -1)],
    "layer_norm": lambda lib, a, b, w: lib.nn.functional.layer_norm(
        nest(lib, a, b), (4,), w[0], w[1]),
    "matmul": lambda lib, a, b: nest(lib, a, b) @ nest(lib, a, b).transpose(1, 2),
    "indexing": lambda lib, a, b: nest(lib, a, b)[1],
    "attention": attention,
})  # fmt: skip
def test_nested_with_derivatives(case):
    compare(case)


def test_nested_values():
    def case(lib, a, y):
        nested = lib.nested.nested_tensor([a, y], dtype=lib.float32)
        jagged = lib.nested.nested_tensor([a, a[:0], a[1:]], layout=lib.jagged)
        facts = nested.requires_grad, nested.dim(), nested.size(0), nested.numel()
        return nested, nested._nested_tensor_size(), facts, jagged.values(), jagged.offsets()

    compare(case, slopes=False)


def grid(lib, zero_type):
    return lib.tensor([0.1, 0.05, 0.2, 0.3]), lib.tensor([3, 0, 7, 15]).to(zero_type)


def observed(per_row, symmetric):
    def case(lib, x):
        count, results = 4 if per_row else 1, []
        state = [lib.full((count,), start) for start in (np.inf, -np.inf, 1.0)]
        state.append(lib.zeros(count, dtype=lib.int32))
        for step, switches in enumerate([(1, 0), (1, 1), (1, 1), (0, 1)]):
            switches = [lib.tensor([on]) for on in switches]
            settings = 0.25, -8, 7, 0, per_row, symmetric
            y = lib.fused_moving_avg_obs_fake_quant(x * 1.3**step, *switches, *state, *settings)
            results += [y, *(each.clone() for each in state)]
        return results

    return case


@cases({
    "per tensor": lambda lib, x: lib.fake_quantize_per_tensor_affine(x, 0.1, 6, 0, 15),
    "per tensor, of tensors": lambda lib, x: lib.fake_quantize_per_tensor_affine(
        x, lib.tensor(0.1), lib.tensor(-2, dtype=lib.int32), -8, 7),
    "per channel": lambda lib, x: lib.fake_quantize_per_channel_affine(
        x, *grid(lib, lib.int32), 0, 0, 15),
    "learnable per tensor": lambda lib, x, c: lib._fake_quantize_learnable_per_tensor_affine(
        x, c[:1].abs() / 9 + 0.05, c[1:2] + 6, 0, 15, 0.5),
    "learnable per channel": lambda lib, x, a: lib._fake_quantize_learnable_per_channel_affine(
        x, a[0].abs() / 9 + 0.05, a[1] + 6, 0, 0, 15, 0.5),
    **{f"observer {r} {s}": observed(r, s) for r in (False, True) for s in (False, True)},
})  # fmt: skip
def test_fake_quantization(case):
    compare(case, "float32")


def test_fake_quantization_in_double_precision():
    compare(lambda lib, x: lib.fake_quantize_per_tensor_affine(x, 0.1, 6, 0, 15))


def quantized(lib, x, dtype="quint8"):
    return lib.quantize_per_tensor(x.detach(), 0.01, 100, getattr(lib, dtype))


def by_channel(lib, x):
    return lib.quantize_per_channel(x.detach(), *grid(lib, lib.int64), 0, lib.qint8)


def blank(y):
    return tuple(y.shape), y.dtype, y.qscheme()


def halves(lib):
    return lib.arange(-300, 300) * 0.05


@cases({
    "quantize_per_tensor": lambda lib, x: [
        quantized(lib, x, d) for d in ("quint8", "qint8", "qint32")],
    "ties": lambda lib: [
        lib.quantize_per_tensor(halves(lib), 0.1, z, lib.qint8) for z in (0, 1, 37)],
    "fake ties": lambda lib: lib.fake_quantize_per_tensor_affine(halves(lib), 0.1, 37, -128, 127),
    "quantize_per_channel": lambda lib, x: (
        y := by_channel(lib, x), lib.q_per_channel_scales(y), lib.q_per_channel_zero_points(y),
        lib.q_per_channel_axis(y), y.q_per_channel_scales(), y.q_per_channel_zero_points()),
    "functions": lambda lib, x: [f(quantized(lib, x)) for f in (
        lib.dequantize, lib.int_repr, lib.q_scale, lib.q_zero_point, lib.relu, lib.flatten)],
    "dynamic": lambda lib, x: [
        lib.quantize_per_tensor_dynamic(y.detach(), d, narrow) for narrow in (False, True)
        for y in (x, x.abs(), -x.abs(), x * 0, x * 1e-6) for d in (lib.quint8, lib.qint8)],
    "made": lambda lib, x: (
        lib._make_per_tensor_quantized_tensor((x * 9).char(), 0.5, -3),
        lib._make_per_channel_quantized_tensor((x * 9).char(), *grid(lib, lib.int64), 0)),
    "empty": lambda lib, x: [blank(y) for y in (
        lib._empty_affine_quantized((2, 3), scale=0.5, zero_point=2, dtype=lib.qint8),
        lib.empty_quantized((4, 2), by_channel(lib, x)),
        lib._empty_per_channel_affine_quantized(
            (2, 4), scales=lib.ones(4), zero_points=lib.ones(4).long(), axis=1, dtype=lib.quint8))],
    "pooling": lambda lib, t: (
        lib.quantized_max_pool1d(quantized(lib, t), [2]),
        lib.quantized_max_pool2d(quantized(lib, t, "qint8"), [3, 2], [1, 2], [1, 1]),
        lib.quantized_max_pool3d(quantized(lib, t[None, None]), [2] * 3, [1, 3, 2], ceil_mode=True),
    ),
    "batch norm": lambda lib, t, w: lib.quantized_batch_norm(
        quantized(lib, t[..., None]), *w.detach(), w[0].detach().exp(), 1e-5, 0.05, 120),
    "choose_qparams_optimized": lambda lib, t: [
        lib.choose_qparams_optimized(t.detach().flatten(), 40, 200, 0.16, bits)
        for bits in (2, 4, 8)],
})  # fmt: skip
def test_quantized_values(case):
    compare(case, "float32", slopes=False)


@pytest.mark.skipif("fbgemm" not in torch.backends.quantized.supported_engines, reason="x86 only")
@pytest.mark.parametrize(
    ("name", "gates"), [("rnn_tanh", 1), ("rnn_relu", 1), ("gru", 3), ("lstm", 4)]
)
def test_quantized_cells(name, gates):
    rng = np.random.default_rng(0)
    # Seven bits, so that PyTorch's 16-bit partial sums cannot saturate on any processor.
    weights = [rng.integers(-60, 60, (gates * 4, n), np.int8) for n in (6, 4)]
    offsets = [
        (w.astype(np.int32) - z).sum(1, np.int32) for w, z in zip(weights, (3, -2), strict=True)
    ]
    biases = rng.normal(size=(2, gates * 4)).astype("float32")

    def case(lib, x, w):
        pack = torch.fbgemm_pack_quantized_matrix if lib is torch else dg.clone
        ours, state = [*map(lib.tensor, weights)], lib.cat([w, w[:1] / 2]).detach()
        state = [state, state * 2] if name == "lstm" else state
        tensors = *ours, *map(lib.tensor, biases), *map(pack, ours), *map(lib.tensor, offsets)
        return getattr(lib, f"quantized_{name}_cell")(
            x.detach(), state, *tensors, 0.01, 0.02, 3, -2
        )

    compare(case, "float32", slopes=False)
