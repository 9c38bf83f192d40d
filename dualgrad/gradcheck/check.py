"""`gradcheck` and `gradgradcheck`."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, Protocol, cast

from dualgrad.autograd.reverse import grad
from dualgrad.core import tree
from dualgrad.core.generator import Generator
from dualgrad.core.grad_mode import inference_mode
from dualgrad.core.tensor import Tensor
from dualgrad.gradcheck.blame import blame
from dualgrad.gradcheck.differences import Tolerance
from dualgrad.gradcheck.examination import Options, examine
from dualgrad.gradcheck.outcome import GradcheckError, Report
from dualgrad.gradcheck.subject import Subject, named_leaves
from dualgrad.ops.creation.factories import zeros_like
from dualgrad.ops.random.basic import randn
from dualgrad.ops.shape.joining import stack

P = ParamSpec("P")


def report(
    func: Callable[..., Any],
    inputs: Any,
    *,
    kwargs: Mapping[str, Any] | None = None,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool | None = None,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> Report:
    """Compare the derivatives of `func(*inputs, **kwargs)` with finite differences.

    It checks every tensor that requires grad, in containers and modules too, and `func`'s own
    parameters if that is a module. `gradcheck` returns True and logs what was checked, and
    `gradcheck.report` returns that account. A failure raises `GradcheckError` with a diagnosis or,
    without `raise_exception`, gives a false result.

    An entry may be off by `atol + rtol * abs(slope)`. `eps` is the first step to try. Left out,
    `eps` and `atol` are scaled to the problem. Forward mode is checked if the function allows,
    unless `check_forward_ad` demands or forbids it. `fast_mode` checks random directions only.

    `nondet_tol` bounds the difference between two backward passes. `check_undefined_grad` leaves
    out the gradients of the other outputs, in place of zeros. `check_batched_grad` and
    `check_batched_forward_grad` demand that a mode works under `vmap`. `check_grad_dtypes` always
    holds, since the engine casts each gradient, and so does `masked`: only the entries that a
    sparse input lists are varied.
    """
    if check_batched_grad and not check_backward_ad:
        raise ValueError("gradcheck: check_batched_grad needs check_backward_ad=True")
    if check_batched_forward_grad and check_forward_ad is False:
        raise ValueError("gradcheck: check_batched_forward_grad needs check_forward_ad=True")
    options = Options(
        Tolerance(eps, atol, rtol),
        check_backward_ad,
        check_batched_forward_grad or check_forward_ad,
        fast_mode,
        nondet_tol,
        check_undefined_grad,
        ("reverse",) * check_batched_grad + ("forward",) * check_batched_forward_grad,
    )
    return _check(_subject(func, inputs, kwargs), options, raise_exception)


def second_report(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float = 1e-3,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool | None = None,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> Report:
    """`gradcheck` on the gradient of `func`, as a function of the inputs and of `grad_outputs`.

    `grad_outputs` has an entry for each floating-point output; None is zero. Left out, they are
    random, and have gaps in memory with `gen_non_contig_grad_outputs`. The outer derivative is by
    reverse mode for `check_rev_over_rev`, and by forward mode for `check_fwd_over_rev`.
    """
    if check_batched_grad and not check_rev_over_rev:
        raise ValueError("gradgradcheck: check_batched_grad needs check_rev_over_rev=True")
    subject = _subject(func, inputs, kwargs)
    with inference_mode(False), subject.started():
        seeds = _seeds(subject.outputs, grad_outputs, gen_non_contig_grad_outputs)
    variables, names = subject.variables[:], subject.names[:]

    def gradient(*args: Any, **kwargs: Any) -> dict[str, Tensor]:
        outputs = dict(named_leaves("output", func(*args, **kwargs)))
        used = [name for name in seeds if outputs[name].requires_grad]
        found = tuple(map(zeros_like, variables))
        if used:
            results, given = [outputs[name] for name in used], [seeds[name] for name in used]
            found = grad(results, variables, given, create_graph=True, materialize_grads=True)
        return dict(zip(names, found, strict=True))

    subject.func, subject.result_name = gradient, "gradient"
    subject.variables += seeds.values()
    subject.names += [f"the gradient of {name}" for name in seeds]
    options = Options(
        Tolerance(eps, atol, rtol),
        check_rev_over_rev,
        check_fwd_over_rev,
        fast_mode,
        nondet_tol,
        check_undefined_grad,
        ("reverse",) * check_batched_grad,
    )
    return _check(subject, options, raise_exception)


class _Verdict(Protocol[P]):
    """A check that returns a plain bool, as programs written for PyTorch expect."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> bool: ...
    def report(self, *args: P.args, **kwargs: P.kwargs) -> Report: ...


def _verdict(name: str, check: Callable[P, Report]) -> _Verdict[P]:
    @functools.wraps(check)
    def call(*args: P.args, **kwargs: P.kwargs) -> bool:
        account = check(*args, **kwargs)
        logging.getLogger("dualgrad.gradcheck").info("%s", account)
        return bool(account)

    call.__name__ = call.__qualname__ = name
    vars(call).update(report=check)
    return cast("_Verdict[P]", call)


gradcheck, gradgradcheck = _verdict("gradcheck", report), _verdict("gradgradcheck", second_report)


def _subject(func: Callable[..., Any], inputs: Any, kwargs: Mapping[str, Any] | None) -> Subject:
    subject = Subject(func, inputs, kwargs)
    if not subject.variables:
        raise ValueError(
            "gradcheck: no input requires grad, so nothing is compared; call requires_grad_()"
        )
    return subject


def _seeds(outputs: dict[str, Tensor], given: Any, gaps: bool) -> dict[str, Tensor]:
    if not outputs:
        raise ValueError("gradgradcheck: no output is floating-point, so nothing is compared")
    if given is None:
        source = Generator()
        seeds = [randn(y.shape, dtype=y.dtype, generator=source) for y in outputs.values()]
        seeds = [stack([seed, seed], -1)[..., 0] if gaps else seed for seed in seeds]
    elif len(seeds := tree.leaves(given)) != len(outputs):
        raise ValueError(
            f"gradgradcheck: got {len(seeds)} grad_outputs for {len(outputs)} inexact outputs"
        )
    return {
        name: (zeros_like(y) if seed is None else seed).detach().requires_grad_()
        for (name, y), seed in zip(outputs.items(), seeds, strict=True)
    }


def _check(subject: Subject, options: Options, raise_exception: bool) -> Report:
    if not options.reverse and options.forward is False:
        raise ValueError("gradcheck: both modes are turned off, so nothing is compared")
    eps, atol, rtol = options.tolerance.eps, options.tolerance.atol, options.tolerance.rtol
    if not ((eps is None or eps > 0) and (atol is None or atol >= 0) and rtol >= 0):
        raise ValueError(f"gradcheck: need eps > 0, atol >= 0 and rtol >= 0, got {eps, atol, rtol}")
    try:
        return examine(subject, options)
    except GradcheckError as error:
        blame(error, subject, options)
        if raise_exception:
            raise error.with_traceback(None) from error.__cause__
        return Report(str(error), error=error.with_traceback(None))
