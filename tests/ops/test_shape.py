"""What samples cannot show of the shape operators: aliasing, layout and errors."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dualgrad as dg
from dualgrad.autograd import forward_ad
from dualgrad.ops.shape.lattice import overlap_add, overlaps_itself, sliding_windows
from tests.helpers import assert_close, doubles, leaf


def counting(*shape):
    return dg.arange(np.prod(shape), dtype=dg.float64).view(shape).clone()


@pytest.mark.parametrize(
    ("shape", "sizes", "strides", "dilations"),
    [
        ((9,), (4,), (1,), (1,)),  # Overlapping and small.
        ((3, 40, 50), (3, 3), (2, 1), (1, 2)),  # Overlapping and large.
        ((8, 40, 40), (2, 2), (2, 2), (1, 1)),  # Side by side, with short rows.
        ((4000,), (512,), (128,), (1,)),  # Long windows.
        ((0, 5), (2,), (1,), (1,)),
    ],
)
def test_overlap_add_sums_each_window_into_its_place(shape, sizes, strides, dilations):
    places = sliding_windows(counting(*shape).long(), sizes, strides, dilations)
    values = dg.randn(places.shape, dtype=dg.float64)
    want = np.bincount(places.numpy().ravel(), values.numpy().ravel(), np.prod(shape))
    assert_close(overlap_add(values, shape[-len(sizes) :], strides, dilations), want.reshape(shape))


EXTENTS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 5)), max_size=3)
PARTS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x[1:],
    lambda x: x[:, 1:4],
    lambda x: x[::2, ::3].T,
    lambda x: x[1].expand(2, -1),
    lambda x: x.unfold(1, 2, 1),
]


def _places(extents, offset):
    grids = np.ix_(*[np.arange(size) * stride for size, stride in extents])
    return np.asarray(offset + sum(grids))


@given(EXTENTS, st.integers(0, 5), st.sampled_from(PARTS))
def test_as_strided_reads_the_memory_and_sends_gradients_back_to_it(extents, offset, part):
    base, places = counting(6, 6).requires_grad_(), _places(extents, offset)
    view = part(base).as_strided([n for n, _ in extents], [s for _, s in extents], offset)
    assert_close(view, places)
    view.sum().backward()
    assert_close(base.grad.view(-1), np.bincount(places.ravel(), minlength=36))
    assert overlaps_itself(view.detach().numpy()) == (len(np.unique(places)) < places.size)


def test_as_strided_goes_through_the_view_that_it_is_given():
    part = counting(3, 4).requires_grad_()[:, 1:]
    (grad,) = dg.autograd.grad(part.as_strided((3, 2, 2), (4, 1, 1)).sum(), part)
    assert grad.tolist() == [[1, 2, 1]] * 3


def test_a_compiled_offset_counts_from_the_start_of_the_memory():
    memory, compiled = counting(8), dg.compile(lambda x: x.as_strided((2,), (1,), 2) * 1)
    with pytest.warns(UserWarning, match="as_strided"):
        assert [compiled(memory[i : i + 4]).tolist() for i in range(3)] == [[2, 3]] * 3


def test_memory_beyond_a_leaf_is_constant():
    part = counting(6)[2:4].requires_grad_()
    wider = part.as_strided((4,), (1,), 0)
    assert wider.tolist() == [0, 1, 2, 3]
    assert dg.autograd.grad(wider, part, doubles([1, 2, 3, 4]))[0].tolist() == [3, 4]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.diagonal(1),
        lambda x: x.unfold(1, 2, 2),
        lambda x: x.unfold(1, 2, 1)[:, 1],
        lambda x: x[1].as_strided((2,), (5,), 1),
    ],
)
def test_writes_through_strided_views_have_derivatives(view):
    def written(x, value):
        y = x.clone()
        view(y).mul_(value)
        return y

    assert dg.gradcheck(written, (counting(3, 4).requires_grad_(), leaf(2)), check_forward_ad=True)


def test_a_write_through_overlapping_windows_is_refused():
    with pytest.raises(RuntimeError, match="share one memory location"):
        counting(4).unfold(0, 2, 1).add_(1)


RELAYOUTS = {
    "squeeze_": (),
    "unsqueeze_": (1,),
    "t_": (),
    "transpose_": (0, 1),
    "swapaxes_": (0, 1),
    "as_strided_": ((2,), (2,)),
}


@pytest.mark.parametrize(("name", "args"), RELAYOUTS.items())
def test_changing_shape_in_place_keeps_memory_and_history(name, args):
    def function(x):
        y = x * 1
        earlier = y[0, 1:]
        assert getattr(y, name)(*args) is y
        assert_close(y, getattr(x, name[:-1])(*args))
        y.mul_(y)
        return y, earlier

    x = leaf([[2, 3, 4]])
    assert function(x)[1][-1] == 16
    assert dg.gradcheck(function, x, check_forward_ad=True)
    with pytest.raises(RuntimeError, match="is a leaf that requires grad"):
        getattr(x, name)(*args)


def test_a_parameter_changes_shape_under_no_grad():
    x = leaf([[1, 2, 3]])
    (x * x).sum().backward()
    with dg.no_grad():
        x.t_()
    x.sum().backward()
    assert x.is_leaf and x.grad.tolist() == [[3], [5], [7]]


def test_resize_rereads_the_memory_and_grows_with_zeros():
    x = counting(2, 3)
    alias = x.detach()
    assert x.resize_(2, 2).tolist() == [[0, 1], [2, 3]]
    x.add_(1)
    assert alias.tolist() == [[1, 2, 3], [4, 4, 5]]
    assert x.resize_as_(dg.empty(8)).tolist() == [1, 2, 3, 4, 4, 5, 0, 0]
    assert x.resize_(1, 2, 2, 2, memory_format=dg.channels_last).stride() == (8, 1, 4, 2)


def test_set_shares_memory():
    source, x = counting(2, 3), doubles([])
    assert not x.is_set_to(source) and x.set_(source).is_set_to(source)
    x.set_(source, 1, (2,), (3,)).zero_()
    assert source.tolist() == [[0, 0, 2], [3, 0, 5]]
    assert x.set_().shape == (0,)


def test_viewing_bytes_shares_memory():
    x = dg.ones(2)
    x.view(dg.int32)[0] += 1 << 23
    assert x.tolist() == [2, 1]


def test_copies_of_one_repetition_have_their_own_memory():
    x = dg.ones(2)
    for copy in (x.repeat(1), x.tile(1), x.repeat_interleave(1), dg.block_diag(x), x.diag().diag()):
        copy.zero_()
    assert x.tolist() == [1, 1]


def test_triangles_drop_what_is_not_finite():
    x = dg.full((2, 2), dg.nan)
    assert x.tril(-1).triu().tolist() == [[0, 0], [0, 0]]
    assert dg.ones(300, 300).triu(-1).sum() == 300 * 301 / 2 + 299


def test_counts_alone_repeat_their_indices():
    assert dg.repeat_interleave(dg.tensor([2, 0, 1])).tolist() == [0, 0, 2]


def test_queries():
    x = dg.zeros(2, 3, dtype=dg.int16)
    assert (x.nelement(), x.ndimension(), x.itemsize, x.nbytes) == (6, 2, 2, 12)
    assert x.is_same_size(x.float()) and not x.is_same_size(x.T)
    assert x.half().is_floating_point() and not x.cfloat().is_floating_point()
    assert x.cfloat().is_complex() and not x.is_complex()
    assert x.is_signed() and not x.byte().is_signed()
    assert dg.tensor([0.5]).is_nonzero() and not x[0, 0].is_nonzero()
    assert dg.tensor(2.5).__long__() == 2
    assert x.is_cpu and not (x.is_cuda or x.is_pinned() or x.is_inference())
    assert dg.broadcast_shapes((2, 1), 3, ()) == dg.Size([2, 3])
    assert (dg.result_type(x, 2), dg.result_type(x, doubles(2))) == (dg.int16, dg.float64)


def test_copying_forms_of_dual_numbers():
    x = doubles([1, 2])
    with forward_ad.dual_level() as level:
        dual = dg._make_dual_copy(x, x * 2, level)
        primal = dg._fw_primal_copy(dual, level)
        assert forward_ad.unpack_dual(primal).tangent is None
        primal.zero_()
        assert_close(tuple(forward_ad.unpack_dual(dual.add_(1))), (x + 1, x * 2))
    assert x.tolist() == [1, 2]


def test_packing_tensors_into_a_vector_and_back():
    tensors = [counting(2, 2).T, doubles(7), counting(0, 3)]
    flat = dg._utils._flatten_dense_tensors(tensors)
    assert flat.tolist() == [0, 2, 1, 3, 7]
    parts = dg._utils._unflatten_dense_tensors(flat, tensors)
    flat.neg_()
    assert_close(parts, [-x for x in tensors])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.unfold(1, 4, 1), RuntimeError, "unfold: needs a size from 0 to 3"),
        (lambda x: x.unfold(1, 2, 0), RuntimeError, "positive step"),
        (lambda x: x.as_strided((7,), (1,)), RuntimeError, "needs 7 elements.* holds 6"),
        (lambda x: x.as_strided((2,), (-1,)), RuntimeError, "non-negative stride"),
        (lambda x: x.as_strided((2,), (1,), -1), RuntimeError, "cannot be negative"),
        (lambda x: x.diagonal(0, 1, -1), RuntimeError, "must differ"),
        (lambda x: x.diagonal(0, 0, 2), IndexError, "diagonal: dim 2"),
        (lambda x: x[None].diag(), RuntimeError, "a vector or a matrix"),
        (lambda x: x[0].tril(), RuntimeError, "at least 2 dimensions"),
        (lambda x: dg.block_diag(x[None]), RuntimeError, "at most 2 dimensions"),
        (lambda x: x.repeat(2), RuntimeError, "a count for each dim"),
        (lambda x: x.repeat(-1, 1), RuntimeError, "cannot be negative"),
        (lambda x: x.repeat_interleave(dg.tensor([1, -1]), 0), RuntimeError, "cannot be negative"),
        (lambda x: x.repeat_interleave(dg.tensor([1, 1]), 1), RuntimeError, "each of the 3"),
        (lambda x: x.repeat_interleave(2, output_size=5), RuntimeError, "add up to 12"),
        (lambda x: x.unflatten(1, (2, 2)), RuntimeError, "unflatten: cannot arrange"),
        (lambda x: x.hsplit(2), RuntimeError, "does not divide"),
        (lambda x: x.dsplit(1), RuntimeError, "at least 3 dimensions"),
        (lambda x: x.tensor_split(0), RuntimeError, "must be positive"),
        (lambda x: x.rot90(1, (0, -2)), RuntimeError, "rot90: needs two"),
        (lambda x: x[0].fliplr(), RuntimeError, "no dim 1"),
        (lambda x: x[0].H, RuntimeError, "expected a matrix"),
        (lambda x: dg.meshgrid(x), RuntimeError, "vectors"),
        (lambda x: dg.meshgrid(x[0], indexing="ji"), RuntimeError, "'ij' or 'xy'"),
        (lambda x: x.view(dg.complex128), RuntimeError, "cannot be viewed as"),
        (lambda x: x.T.view(dg.float32), RuntimeError, "must be contiguous"),
        (lambda x: x.requires_grad_().resize_(2), RuntimeError, "requires grad"),
        (lambda x: x.set_(leaf([1])), RuntimeError, "no derivative"),
        (lambda x: x.is_nonzero(), RuntimeError, "one element"),
        (lambda x: x.cuda(), RuntimeError, "CPU only"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(counting(2, 3))


@pytest.mark.parametrize(
    "copy", [lambda x: x.repeat(1, 1), lambda x: dg.stack([x]), lambda x: x.T.reshape(-1)]
)
def test_a_copy_made_under_no_grad_is_no_view_and_takes_tracked_writes(copy):
    with dg.no_grad():
        made = copy(counting(2, 2))
    weight = leaf(2)
    assert dg.autograd.grad(made.mul_(weight).sum(), weight)[0] == 6


@pytest.mark.parametrize("diagonal", [-500, -130, -3, 0, 1, 139, 500])
def test_triangles_of_a_large_matrix(diagonal):
    x = np.ones((130, 140))
    for run in (lambda f: f, dg.compile):
        assert np.array_equal(run(dg.tril)(dg.tensor(x), diagonal), np.tril(x, diagonal))
        assert np.array_equal(run(dg.triu)(dg.tensor(x), diagonal), np.triu(x, diagonal))
