"""Sparse tensors, against the dense tensors that they stand for."""

import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import dualgrad as dg
from dualgrad import nn
from dualgrad.compiler import CompileWarning
from dualgrad.gradcheck import GradcheckError
from dualgrad.nn import functional as F

LAYOUTS = {
    "coo": {},
    "csr": {"layout": dg.sparse_csr},
    "csc": {"layout": dg.sparse_csc},
    "bsr": {"layout": dg.sparse_bsr, "blocksize": (2, 3)},
    "bsc": {"layout": dg.sparse_bsc, "blocksize": (2, 2)},
}
each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
close = dg.testing.assert_close


def holes(*shape, dtype=dg.float64):
    return dg.randn(shape, dtype=dtype) * (dg.rand(shape[-2:]) < 0.4)


def repeating():
    return dg.sparse_coo_tensor([[0, 1, 0], [2, 0, 2]], [1.0, 2.0, 3.0], (2, 3), dtype=dg.float64)


@pytest.mark.parametrize("shape", [(4, 6), (2, 3, 4, 6), (0, 6), (4, 0)])
def test_conversions_keep_the_elements(shape):
    x = holes(*shape)
    for first, second in itertools.product(LAYOUTS.values(), repeat=2):
        close(x.to_sparse(**first).to_sparse(**second).to_dense(), x)


@each_layout
@pytest.mark.parametrize("dtype", [dg.float64, dg.complex128])
def test_operators_and_all_their_derivatives(layout, dtype):
    x, y = holes(4, 6, dtype=dtype), dg.randn(6, 2, dtype=dtype, requires_grad=True)
    other = holes(4, 6, dtype=dtype).to_sparse(**layout)

    def function(a, y, other=other):
        b = (a * y[:, 0] + other).sin() * a
        return a @ y, y.mT @ b.t(), b.sum(0).to_dense(), (a.to_sparse() @ other.t()).to_dense()

    a = x.to_sparse(**layout).requires_grad_()
    want = function(x, y)
    close(function(a, y), (*want[:3], x @ other.to_dense().T))
    options = {"fast_mode": True, "check_batched_grad": True}
    assert dg.gradcheck(function, (a, y), check_forward_ad=True, **options)
    assert dg.gradgradcheck(function, (a, y), check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("dtype", [dg.float64, dg.complex128])
def test_sampled_addmm_of_a_batch(dtype):
    a, b = (dg.randn(2, *s, dtype=dtype, requires_grad=True) for s in ((4, 3), (3, 6)))
    x = holes(4, 6, dtype=dtype)
    mask = x.to_sparse_csr().requires_grad_()
    close(dg.sparse.sampled_addmm(mask, a, b).to_dense(), x + (a @ b) * (x != 0))
    assert dg.gradcheck(dg.sparse.sampled_addmm, (mask, a, b), check_forward_ad=True)
    assert dg.gradgradcheck(dg.sparse.sampled_addmm, (mask, a, b), fast_mode=True)


def test_gradcheck_finds_a_wrong_derivative_of_a_sparse_input():
    with pytest.raises(GradcheckError):
        dg.gradcheck(lambda a: a.sum() * a.detach().sum(), repeating().requires_grad_())


@each_layout
def test_products_broadcast(layout):
    for left, right in [((4, 6), (3, 6, 2)), ((3, 4, 6), (6, 2)), ((3, 4, 6), (3, 6, 2))]:
        x, y = holes(*left), dg.randn(right, dtype=dg.float64)
        close(x.to_sparse(**layout) @ y, x @ y)
        close(y.mT @ x.to_sparse(**layout).mT, (x @ y).mT)


@pytest.mark.parametrize("dtype", [dg.float16, dg.bfloat16, dg.int64, dg.float32])
def test_large_products_in_every_dtype(dtype):
    x, y = (dg.rand(60, 60) < 0.5).to(dtype), dg.randint(3, (60, 20)).to(dtype)
    close(x.to_sparse_csr() @ y, x @ y)
    close(x.to_sparse().double() @ y.double().numpy(), (x @ y).double())


def test_vmap_over_values():
    places, values, y = dg.tensor([[0, 1, 0], [2, 0, 2]]), dg.randn(4, 3), dg.randn(3, 2)

    def loss(v):
        return (dg.sparse.softmax(dg.sparse_coo_tensor(places, v), 0) * v[0] @ y).square().sum()

    close(dg.vmap(dg.func.grad(loss))(values), dg.stack([dg.func.grad(loss)(v) for v in values]))


def test_a_repeated_entry_has_its_gradient_once():
    a, weights = repeating().requires_grad_(), dg.arange(6.0).double().reshape(2, 3) + 1
    expected = weights * (a.detach().to_dense() != 0)
    close(dg.autograd.grad(a * 1, a, weights)[0].to_dense(), expected)
    close(dg.autograd.grad(a * 1, a, weights.to_sparse())[0].to_dense(), expected)
    for count in (1, 2):
        (a.to_dense() * weights).sum().backward(inputs=[a])
        close(a.grad.to_dense(), count * expected)
    a.grad.zero_()
    assert a.grad._nnz() == 0


def test_a_sparse_leaf_trains():
    a = repeating().requires_grad_()
    optimizer = dg.optim.SGD([a], lr=0.25)
    for _ in range(2):
        optimizer.zero_grad()
        a.square().sum().backward()
        optimizer.step()
    close(a.to_dense(), repeating().to_dense() / 4)
    with pytest.raises(RuntimeError, match="leaf"):
        a.add_(repeating())


def test_unsorted_and_repeated_compressed_entries():
    a = dg.sparse_csr_tensor([0, 3], [2, 0, 2], [1.0, 2.0, 3.0])
    close(a.square().to_dense(), dg.tensor([[4.0, 0, 16]]))


def test_a_shape_too_large_to_number():
    a = dg.sparse_coo_tensor([[2**40, 0, 2**40]] * 2, [1.0, 2, 3], (2**41, 2**41)).coalesce()
    assert (a.indices()[0].tolist(), a.values().tolist()) == ([0, 2**40], [2, 4])


def test_indices_cannot_be_spoilt_after_the_check():
    places = dg.tensor([[0], [1]])
    a = dg.sparse_coo_tensor(places, [1.0], (2, 2))
    places.fill_(9), a._indices().fill_(9)
    assert a.to_dense().tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dg.sparse_coo_tensor([[2]], [1.0], (2,)), "index 2 is out of range"),
        (lambda: dg.sparse_coo_tensor([[-1]], [1.0]), "index -1 is out of range"),
        (lambda: dg.sparse_coo_tensor([[0.5]], [1.0]), "must be integers"),
        (lambda: dg.sparse_coo_tensor([[0, 1]], [1.0]), "a column for each"),
        (lambda: dg.sparse_coo_tensor([[0]], [1.0], (2, 2)), "does not fit"),
        (lambda: dg.sparse_coo_tensor([[1, 0]], [1, 2], is_coalesced=True), "unsorted"),
        (lambda: dg.sparse_csr_tensor([0, 2, 1], [0], [1.0]), "must rise from 0"),
        (lambda: dg.sparse_csr_tensor([0, 1], [3], [1.0], (1, 3)), "index 3 is out of range"),
        (lambda: dg.sparse_csc_tensor([0, 1], [0], [1.0], (1, 3)), "imply"),
        (lambda: dg.sparse_bsr_tensor([0, 1], [0], [1.0]), "do not fit"),
        (lambda: dg.ones(3, 3).to_sparse_bsr(2), "do not tile"),
        (lambda: dg.ones(2, 2, 2).tril()[:, None].cumsum(0).sub(1).to_sparse_csr(), "same number"),
        (lambda: dg.zeros(2, layout=dg.sparse_coo), "to_sparse"),
        (lambda: repeating().values(), "coalesce"),
        (lambda: repeating().crow_indices(), "sparse_csr or sparse_bsr"),
        (lambda: repeating().sparse_resize_((1, 3), 2, 0), "can only grow"),
        (lambda: repeating() @ dg.ones(2, 2), "cannot multiply"),
        (lambda: repeating() @ dg.ones(3, 2), "one dtype"),
        (lambda: repeating() + 1, "to_dense"),
        (lambda: repeating() ** 0, "to_dense"),
        (lambda: 1 / repeating(), "to_dense"),
        (lambda: repeating().cos(), "cos has no form for a sparse tensor"),
        (lambda: repeating().requires_grad_().backward(), "needs a gradient of its shape"),
    ],
)
def test_errors(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "bsr", "lil"])
def test_scipy(form):
    array = holes(4, 6).numpy()
    ours = dg.sparse.from_scipy(scipy.sparse.coo_array(array).asformat(form))
    assert ours.layout.name == f"sparse_{form.replace('lil', 'coo')}"
    np.testing.assert_array_equal(dg.sparse.to_scipy(ours.t()).toarray(), array.T)
    with pytest.raises(RuntimeError, match="detach"):
        dg.sparse.to_scipy(ours.requires_grad_())


def test_a_graph_convolution_takes_memory_linear_in_the_edges():
    nodes, edges, width = 100_000, 200_000, 8
    places, weights = dg.randint(nodes, (2, edges)), dg.rand(edges, requires_grad=True)
    features, scale = dg.randn(nodes, width), dg.rand(nodes, 1, requires_grad=True)
    layer = nn.Linear(width, width)

    def step():
        graph = dg.sparse_coo_tensor(places, weights, (nodes, nodes)) * scale
        (graph @ layer(features)).square().sum().backward()

    step()
    tracemalloc.start()
    step()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * edges
    assert weights.grad.all()


class TestSparseGradients:
    index = dg.tensor([[1, 4], [1, 0]])

    def gradient(self, loss, **options):
        found = []
        for sparse in (True, False):
            weight = dg.arange(18.0).reshape(6, 3).requires_grad_()
            total = loss(lambda w, sparse=sparse: F.embedding(self.index, w, sparse=sparse), weight)
            found += dg.autograd.grad(total.sin().sum(), weight, **options)
        close(found[0].to_dense(), found[1])
        return found[0]

    def test_uses_add_up_sparsely(self):
        assert self.gradient(lambda rows, w: rows(w) * rows(w)).is_sparse

    @pytest.mark.parametrize(
        "loss",
        [
            lambda rows, w: rows(w) + w.sum(),
            lambda rows, w: w[0] + rows(w),
            lambda rows, w: rows(w) + (w * w).sum(0),
            lambda rows, w: rows(w * 2),
        ],
    )
    def test_a_dense_use_makes_the_gradient_dense(self, loss):
        assert not self.gradient(loss).is_sparse

    def test_every_mode(self):
        gradient = self.gradient(lambda rows, w: rows(w) * rows(w), create_graph=True)
        assert gradient.is_sparse and gradient.requires_grad
        with dg.autograd.forward_ad.dual_level():
            assert self.gradient(lambda rows, w: rows(w)).is_sparse
            assert not self.gradient(lambda rows, w: rows(w) + w[0]).is_sparse
        weight = dg.randn(6, 3, dtype=dg.float64, requires_grad=True)

        def function(w):
            return F.embedding(self.index, w, sparse=True).sin()

        assert dg.gradcheck(function, weight, check_forward_ad=True, check_batched_grad=True)
        assert dg.gradgradcheck(function, weight)
        close(dg.vmap(function)(weight.expand(2, 6, 3))[1], function(weight))
        close(
            dg.vmap(lambda i: F.embedding(i, weight, sparse=True))(self.index), weight[self.index]
        )

    def test_accumulating_hooks_clipping_and_clearing(self):
        table = nn.Embedding(6, 3, sparse=True)
        table.weight.register_hook(lambda grad: grad * 2)
        table(self.index).sum().backward()
        assert nn.utils.clip_grad_norm_(table.parameters(), 1).item() == pytest.approx(72**0.5)
        assert table.weight.grad.to_dense().norm().item() == pytest.approx(1)
        table.double().zero_grad(set_to_none=False)
        assert table.weight.grad._nnz() == 0
        for loss in (table(self.index), table.weight, table(self.index)):
            loss.sum().backward()
        assert table.weight.grad[:, 0].tolist() == [6, 10, 2, 2, 6, 2]

    def test_an_optimizer_refuses_what_it_cannot_use(self):
        table = nn.Embedding(6, 3, sparse=True)
        table(self.index).sum().backward()
        for optimizer in (
            dg.optim.Adam([table.weight]),
            dg.optim.SGD([table.weight], weight_decay=1),
        ):
            with pytest.raises(RuntimeError, match="SparseAdam"):
                optimizer.step()
            assert not optimizer.state
        table.weight.grad = dg.ones(6, 3)
        with pytest.raises(RuntimeError, match="dense gradient"):
            dg.optim.SparseAdam([table.weight]).step()

    def test_an_optimizer_may_meet_both_kinds_of_gradient(self):
        weight = dg.zeros(2, 2, requires_grad=True)
        optimizer = dg.optim.SGD([weight], lr=1, momentum=0.5)
        for convert in [dg.Tensor.to_sparse, *[dg.clone] * 4, dg.Tensor.to_sparse, dg.clone]:
            weight.grad = convert(dg.eye(2))
            optimizer.step()
        close(weight.detach(), dg.eye(2) * -sum(2 - 0.5**k for k in range(7)))

    def test_mixed_precision(self):
        table, scaler = nn.Embedding(6, 3, sparse=True), dg.GradScaler("cpu", init_scale=4.0)
        optimizer, graph = dg.optim.SGD(table.parameters(), lr=1), dg.eye(4).to_sparse()
        expected = table.weight.detach() - dg.tensor([1, 2, 0, 0, 1, 0]).unsqueeze(1)
        for factor in (1, dg.inf):  # The second step is skipped.
            optimizer.zero_grad()
            with dg.autocast("cpu"):
                rows = graph @ (table(self.index.flatten()) @ dg.eye(3))
            scaler.scale(rows.sum() * factor).backward()
            scaler.step(optimizer), scaler.update()
            assert table.weight.grad.is_sparse
            close(table.weight.detach(), expected)

    def test_a_compiled_step_steps_aside(self):
        tables = [nn.Embedding.from_pretrained(dg.ones(6, 3), False, sparse=True) for _ in "ab"]
        optimizers = [dg.optim.SparseAdam(table.parameters()) for table in tables]

        def step(table, optimizer):
            optimizer.zero_grad()
            table(self.index).square().sum().backward()
            optimizer.step()

        compiled = dg.compile(step)
        with pytest.warns(CompileWarning):
            for _ in range(4):
                step(tables[0], optimizers[0]), compiled(tables[1], optimizers[1])
        assert tables[0].weight.equal(tables[1].weight)


@pytest.mark.parametrize(
    ("values", "function"),
    [
        ([0.5, 0.5], lambda x: x.long()),
        ([1.0, -1.0], lambda x: x.bool()),
        ([0.5, 0.5], lambda x: x.sum(dtype=dg.int64)),
        ([True, True], lambda x: x.float()),
        ([True, True], lambda x: x * 2),
        ([True, True], lambda x: x * dg.tensor([2, 3])),
        ([True, True], lambda x: x.sum()),
        ([True, True], lambda x: x + x.long()),
    ],
)
def test_repeated_entries_add_up_before_their_dtype_changes(values, function):
    x = dg.sparse_coo_tensor([[0, 0]], values, (2,))
    close(function(x).to_dense(), function(x.to_dense()))


@each_layout
def test_products_with_an_addend(layout):
    x, y, start = holes(4, 6), dg.randn(6, 6).double(), holes(4, 6)
    a, sparse_start = x.to_sparse(**layout), start.to_sparse()
    close(dg.addmm(start, a, y, beta=2, alpha=3), 2 * start + 3 * x @ y)
    close(dg.sparse.addmm(start / 0, a, y, beta=0), x @ y)
    close(dg.addmv(start[:, 0], a, y[0], alpha=3), start[:, 0] + 3 * x @ y[0])
    close(F.linear(a, y, y[0]), F.linear(x, y, y[0]))
    close(dg.sspaddmm(sparse_start, a, y, beta=2).to_dense(), 2 * start + x @ y)
    close([dg.smm(a, y).to_dense(), dg.hspmm(a, y).to_dense()], [x @ y] * 2)


@pytest.mark.parametrize("reduce", ["mean", "amax", "amin"])
def test_a_product_may_combine_a_rows_terms_in_other_ways(reduce):
    x, y = dg.tensor([[1.0, 0, -2], [0, 0, 0], [0, 3, 0]]), dg.randn(3, 2)
    terms = [(row[:, None] * y)[row != 0] for row in x]
    want = [getattr(each, reduce)(0) if len(each) else dg.zeros(2) for each in terms]
    close(dg.sparse.mm(x.to_sparse_csr(), y, reduce), dg.stack(want))


def test_operators_along_dimensions():
    x = holes(3, 4, 2)
    hybrid, index = x.to_sparse(2), dg.tensor([1, 1, 0])
    assert (hybrid.sparse_dim(), hybrid.dense_dim()) == (2, 1)
    close(dg.cat([hybrid, hybrid * 2], 1).to_dense(), dg.cat([x, x * 2], 1))
    close(hybrid.index_select(2, index).to_dense(), x[..., index])
    close(x[0].to_sparse_csr().sum(0, keepdim=True).to_dense(), x[0].sum(0, keepdim=True))
    listed = (x != 0).any(2, keepdim=True)
    close(dg.sparse.log_softmax(hybrid, 2).to_dense(), x.log_softmax(2) * listed)


def test_compressed_constructors_and_their_parts():
    parts, x = ([0, 1, 2], [1, 0]), dg.tensor([[0.0, 5], [7, 0]])
    values, blocks = dg.tensor([5.0, 7]), dg.tensor([[[5.0]], [[7]]])
    by_row = dg.sparse_csr_tensor(*parts, values), dg.sparse_bsr_tensor(*parts, blocks)
    by_column = dg.sparse_csc_tensor(*parts, values), dg.sparse_bsc_tensor(*parts, blocks)
    for a, b in zip(by_row, by_column, strict=True):
        close((a.to_dense(), b.to_dense()), (x, x.T))
        assert (a.crow_indices().tolist(), a.col_indices().tolist()) == parts
        assert (b.ccol_indices().tolist(), b.row_indices().tolist()) == parts
    close(x.to_sparse_bsc((1, 1)).values(), blocks.flip(0))
    close(x.to_sparse_csc().to_sparse_coo().values(), values)


def test_diagonals_as_in_scipy():
    diagonals, offsets = dg.randn(3, 4), dg.tensor([-1, 0, 2])
    want = scipy.sparse.dia_array((diagonals.numpy(), offsets.numpy()), (5, 4)).toarray()
    close(dg.sparse.spdiags(diagonals, offsets, (5, 4)).to_dense().numpy(), want)


def test_resizing():
    x = repeating()
    grown = F.pad(x.to_dense(), (0, 1, 0, 2))
    close(x.clone().sparse_resize_((4, 4), 2, 0).to_dense(), grown)
    close(x.to_sparse_csr().resize_as_sparse_(grown.to_sparse_csr()).to_dense(), grown)
    with pytest.raises(RuntimeError, match="can only grow"):
        x.sparse_resize_((1, 3), 2, 0)
    close(x.sparse_resize_and_clear_((1, 3), 1, 1).to_dense(), dg.zeros(1, 3).double())
