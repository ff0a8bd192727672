"""What patch files are made of. A patch gets only the functions that it needs, and the host never imports this.

It runs on Python 2.7 and PyTorch 1.0 too. A wrapper is called with the faulty function, and then its arguments.
"""

import contextlib
import functools
import itertools

import torch


def module_at(model, path):
    """torch.compile puts a module under `_orig_mod`."""
    named = ((name.split("."), module) for name, module in model.named_modules())
    return {".".join(part for part in parts if part != "_orig_mod"): module for parts, module in named}[path]


def keep_eager(model, path):
    module = module_at(model, path)
    module.forward = torch.compiler.disable(module.forward)


def wrap_module(model, path, wrapper, **options):
    module = module_at(model, path)
    module.forward = functools.partial(functools.partial(wrapper, **options), module.forward)


def wrap_function(model, path, function, wrapper, **options):
    """The function is swapped while that module runs, so call the model from one thread at a time."""
    module, wrapper, parts = module_at(model, path), functools.partial(wrapper, **options), function.split(".")
    owner, name, forward = functools.reduce(getattr, parts[:-1], torch), parts[-1], module.forward
    vars(module).setdefault("wrapped_functions", []).append((function, wrapper))

    def swapping(*args, **kwargs):
        original = getattr(owner, name)

        def wrapped(*args, **kwargs):
            with assigned(owner, name, original):
                return wrapper(original, *args, **kwargs)

        with assigned(owner, name, wrapped):
            return forward(*args, **kwargs)

    module.forward = swapping


@contextlib.contextmanager
def assigned(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def each_tensor(value, convert):
    if torch.is_tensor(value):
        return convert(value)
    if isinstance(value, dict):
        return type(value)((key, each_tensor(item, convert)) for key, item in value.items())
    if isinstance(value, (list, tuple)):
        items = [each_tensor(item, convert) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def in_place(function, x, *args, **kwargs):
    """For a function that writes its first argument."""
    return x.copy_(kwargs.pop("inner")(function, x.clone(), *args, **kwargs))


def make_weights_contiguous(model, path):
    module = module_at(model, path)
    for tensor in itertools.chain(module.parameters(), module.buffers()):
        tensor.data = tensor.data.new_empty(tensor.shape).copy_(tensor.data)


def move_module(model, path, **options):
    """Apply it after moving the model to its device."""
    module_at(model, path).to(options["to"])
    wrap_module(model, path, moved, **options)


def contiguous(function, *args, **kwargs):
    # A copy, since `contiguous()` keeps odd strides on axes of one element, and the offset.
    args, kwargs = each_tensor([args, kwargs], fresh)
    return function(*args, **kwargs)


def fresh(tensor):
    return tensor.contiguous().view(-1).clone().view(tensor.shape)


def channels_last(function, *args, **kwargs):
    def reordered(tensor):
        return tensor.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2) if tensor.dim() == 4 else tensor

    return each_tensor(function(*each_tensor(args, reordered), **kwargs), lambda tensor: tensor.contiguous())


def moved(function, *args, **kwargs):
    to, given = kwargs.pop("to"), []

    def there(tensor):
        given.append(tensor)
        return tensor.to(to) if tensor.is_floating_point() or to == "cpu" else tensor

    def back(tensor):
        floats = [each.dtype for each in given if each.is_floating_point()] + [torch.float32]
        return tensor.to(given[0].device, floats[0] if tensor.dtype == to else tensor.dtype)

    args, kwargs = each_tensor([args, kwargs], there)
    return each_tensor(function(*args, **kwargs), back)


def with_setting(function, *args, **kwargs):
    parts, value = kwargs.pop("setting").split("."), kwargs.pop("setting_value")
    with assigned(functools.reduce(getattr, parts[:-1], torch), parts[-1], value):
        return function(*args, **kwargs)


def with_switch(function, *args, **kwargs):
    read, write = [functools.reduce(getattr, kwargs.pop(key).split("."), torch) for key in ("getter", "setter")]
    before = read()
    write(kwargs.pop("setting_value"))
    try:
        return function(*args, **kwargs)
    finally:
        write(before)


def without_fast_path(forward, *args, **kwargs):
    if args and getattr(args[0], "is_nested", False):  # Only the fast path takes one, so each sequence goes alone.
        rows = [without_fast_path(forward, row[None], *args[1:], **kwargs)[0] for row in args[0].unbind()]
        return (getattr(torch, "nested_tensor", None) or torch.nested.nested_tensor)(rows)
    if hasattr(getattr(torch.backends, "mha", None), "set_fastpath_enabled"):
        switch = {"getter": "backends.mha.get_fastpath_enabled", "setter": "backends.mha.set_fastpath_enabled"}
        return with_switch(forward, *args, setting_value=False, **dict(kwargs, **switch))
    # This release has no switch, but it leaves the fast path for what it takes to be a subclass of Tensor.
    with assigned(torch.overrides, "has_torch_function", lambda tensors: True):
        return forward(*args, **kwargs)


def in_parts(function, x, *args, **kwargs):
    axis, most = kwargs.pop("part_axis"), kwargs.pop("part_size")
    return torch.cat([function(part.contiguous(), *args, **kwargs) for part in x.split(most, axis)], axis)


def per_axis(value, weight):
    values = list(value) if isinstance(value, (list, tuple)) else [value]
    return values * (weight.dim() - 2) if len(values) == 1 else values


def plus_bias(y, bias):
    return y if bias is None else y + bias.view([-1] + [1] * (y.dim() - 2))


def conv_padded_first(conv, x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    pads = [pad for pad in reversed(per_axis(padding, weight)) for _ in range(2)]
    return conv(torch.nn.functional.pad(x, pads), weight, bias, stride, 0, dilation, groups)


def conv_then_bias(conv, x, weight, bias=None, *args, **kwargs):
    return plus_bias(conv(x, weight, None, *args, **kwargs), bias)


def conv_by_groups(conv, x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    parts = zip(x.chunk(groups, 1), weight.chunk(groups))
    return plus_bias(torch.cat([conv(fresh(a), fresh(w), None, stride, padding, dilation) for a, w in parts], 1), bias)


def conv_by_input_channels(conv, x, weight, bias=None, *args, **kwargs):
    most = kwargs.pop("part_size")
    parts = zip(x.split(most, 1), weight.split(most, 1))
    return plus_bias(sum(conv(fresh(a), fresh(w), None, *args, **kwargs) for a, w in parts), bias)


def conv_by_output_channels(conv, x, weight, bias=None, *args, **kwargs):
    parts = weight.split(kwargs.pop("part_size"))
    return plus_bias(torch.cat([conv(x, fresh(w), None, *args, **kwargs) for w in parts], 1), bias)


def windows(x, sizes, strides, padding, dilations, fill=0.0):
    """For each tap of a window, the elements that it reads."""
    x = torch.nn.functional.pad(x, [pad for pad in reversed(padding) for _ in range(2)], value=fill)
    for taps in itertools.product(*map(range, sizes)):
        axes = zip(taps, sizes, strides, dilations, x.shape[-len(sizes) :])
        yield x[(Ellipsis,) + tuple(slice(t * d, n - (k - 1 - t) * d, s) for t, k, s, d, n in axes)]


def conv_as_products(conv, x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    geometry = [per_axis(each, weight) for each in (stride, padding, dilation)]
    columns = torch.stack(list(windows(x, weight.shape[2:], *geometry)), 2)
    filters = fresh(weight).view(groups, weight.shape[0] // groups, -1)
    y = torch.matmul(filters, fresh(columns).view(x.shape[0], groups, filters.shape[2], -1))
    return plus_bias(y.reshape((x.shape[0], -1) + tuple(columns.shape[3:])), bias)


def conv_transpose_as_conv(_, x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    stride, padding, extra, dilation = [per_axis(each, weight) for each in (stride, padding, output_padding, dilation)]
    spread = x.new_zeros(tuple(x.shape[:2]) + tuple((n - 1) * s + 1 for n, s in zip(x.shape[2:], stride)))
    spread[(Ellipsis,) + tuple(slice(None, None, s) for s in stride)] = x
    reach = [(k - 1) * d - p for k, d, p in zip(weight.shape[2:], dilation, padding)]
    pads = [pad for r, e in reversed(list(zip(reach, extra))) for pad in (r, r + e)]
    turned = torch.cat([w.transpose(0, 1) for w in weight.chunk(groups)]).flip(list(range(2, weight.dim())))
    conv = getattr(torch.nn.functional, "conv%dd" % len(stride))
    return conv(torch.nn.functional.pad(spread, pads), fresh(turned), bias, 1, 0, dilation, groups)


def linear_as_product(_, x, weight, bias=None):
    y = torch.mm(fresh(x).view(-1, x.shape[-1]), fresh(weight.t())).view(tuple(x.shape[:-1]) + (-1,))
    return y if bias is None else y + bias


def max_pool_as_maxima(_, x, kernel_size, stride=None, padding=0, dilation=1, *args, **kwargs):
    geometry = [per_axis(each, x) for each in (kernel_size, stride or kernel_size, padding, dilation)]
    return functools.reduce(torch.max, windows(x, *geometry, fill=-float("inf"))).contiguous()


def standardised(x, eps):
    centred = x - x.mean(-1, keepdim=True)
    return centred / ((centred * centred).mean(-1, keepdim=True) + eps).sqrt()


def layer_norm_spelled_out(_, x, normalized_shape, weight=None, bias=None, eps=1e-5):
    y = standardised(x.reshape(tuple(x.shape[: x.dim() - len(normalized_shape)]) + (-1,)), eps).reshape(x.shape)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def group_norm_spelled_out(_, x, num_groups, weight=None, bias=None, eps=1e-5):
    y = standardised(x.reshape(x.shape[0], num_groups, -1), eps).reshape(x.shape)
    return plus_bias(y if weight is None else y * weight.view([-1] + [1] * (x.dim() - 2)), bias)


def batch_norm_spelled_out(_, x, mean, variance, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
    scale = (1 if weight is None else weight) / (variance + eps).sqrt()
    return plus_bias(plus_bias(x, -mean) * scale.view([-1] + [1] * (x.dim() - 2)), bias)


def instance_norm_spelled_out(
    _, x, running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True, momentum=0.1, eps=1e-5
):
    if use_input_stats:
        return group_norm_spelled_out(None, x, x.shape[1], weight, bias, eps)
    return batch_norm_spelled_out(None, x, running_mean, running_var, weight, bias, eps=eps)


def triangle_by_mask(triangle, x, *args, **kwargs):
    return x.masked_fill(triangle(x.new_ones(x.shape[-2:]), *args, **kwargs) == 0, 0)


def softmax_spelled_out(_, x, dim, *args, **kwargs):
    raised = (x - x.max(dim, keepdim=True)[0]).exp()
    return raised / raised.sum(dim, keepdim=True)


def log_softmax_spelled_out(_, x, dim, *args, **kwargs):
    shifted = x - x.max(dim, keepdim=True)[0]
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


def gelu_spelled_out(_, x, approximate="none"):
    inner = torch.tanh(0.7978845608028654 * (x + 0.044715 * x**3)) if approximate == "tanh" else torch.erf(x * 0.5**0.5)
    return 0.5 * x * (1 + inner)


def attention_spelled_out(_, query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, **kwargs):
    if kwargs.get("enable_gqa"):
        key, value = [each.repeat_interleave(query.shape[-3] // key.shape[-3], -3) for each in (key, value)]
    scores = torch.matmul(query, key.transpose(-1, -2)) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = scores.new_ones(scores.shape[-2:]).tril().bool()
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, -float("inf"))
    elif attn_mask is not None:
        scores = scores + attn_mask
    return torch.matmul(scores.softmax(-1), value)
