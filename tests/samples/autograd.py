_MEMBERS = [
    "backward",
    "data",
    "detach_",
    "grad",
    "grad_fn",
    "is_leaf",
    "output_nr",
    "register_hook",
    "register_post_accumulate_grad_hook",
    "requires_grad",
    "requires_grad_",
    "retain_grad",
    "retains_grad",
]
ELSEWHERE = {
    **{f"Tensor.{name}": "autograd/test_reverse.py" for name in _MEMBERS},
    **dict.fromkeys(["_make_dual", "_unpack_dual"], "autograd/test_forward.py"),
}
