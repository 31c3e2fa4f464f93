"""torch's operations, sorted by what they mean for a layer. Names are in lower case."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: These give a number or a flag about a tensor.
SIZE_QUERIES = _words("""
    size dim numel item tolist finfo iinfo is_tensor is_floating_point is_available is_tracing
    is_autocast_enabled is_compiling is_scripting get_seq_length get_default_dtype
""")
#: Layout, casts, masks, tables and checks: no kernel is needed for these.
NOT_COMPUTE = SIZE_QUERIES | _words("""
    view view_as reshape transpose permute contiguous flatten unflatten squeeze unsqueeze expand
    expand_as repeat repeat_interleave tile cat concat concatenate stack hstack vstack split chunk
    tensor_split unbind narrow movedim moveaxis swapaxes t pad flip to type_as clone detach
    broadcast_to broadcast_tensors view_as_real view_as_complex pad_sequence rearrange
    arange linspace meshgrid tensor as_tensor from_numpy zeros ones empty full eye zeros_like
    ones_like empty_like full_like rand randn rand_like randn_like randint longtensor floattensor
    diag tril triu masked_fill masked_scatter where nonzero any all equal eq ne gt ge lt le greater
    isin isinf isnan isfinite logical_and logical_or logical_not index_select
    dropout dropout1d dropout2d identity no_grad autocast device module parameter _assert _check
    get_autocast_dtype get_autocast_gpu_dtype promote_types result_type is_grad_enabled
""")
POINTWISE = _words("""
    add sub mul div neg pow square sqrt rsqrt reciprocal exp expm1 log log1p log2 abs sign sin cos
    tanh clamp clamp_min clamp_max clip maximum minimum floor ceil round lerp addcmul nan_to_num
    erf sigmoid logsigmoid softplus relu relu2 relu6 leaky_relu leakyrelu prelu elu selu silu swish
    mish gelu gelu_new gelu_fast gelu_pytorch_tanh gelu_python quick_gelu glu hardswish hardtanh
    hardsigmoid activation batch_norm batchnorm1d batchnorm2d batchnorm3d polar
""")
REDUCTIONS = _words("sum mean var std var_mean max min amax amin norm vector_norm normalize")
PRODUCTS = _words("matmul mm bmm baddbmm addmm einsum outer")
#: A function or a `torch.nn` class that is one kind of operation.
KIND_OF_CALL = {
    name: kind
    for kind, names in {
        "attention": "scaled_dot_product_attention multi_head_attention_forward multiheadattention",
        "conv1d": "conv1d",
        "conv2d": "conv2d",
        "conv3d": "conv3d",
        "conv_transpose": "conv_transpose1d conv_transpose2d convtranspose1d convtranspose2d",
        "rms_norm": "rms_norm rmsnorm",
        "layer_norm": "layer_norm layernorm",
        "group_norm": "group_norm groupnorm",
        "max_pool": "max_pool1d max_pool2d maxpool1d maxpool2d adaptivemaxpool2d",
        "avg_pool": "avg_pool1d avg_pool2d avgpool1d avgpool2d adaptive_avg_pool1d "
        "adaptive_avg_pool2d adaptiveavgpool1d adaptiveavgpool2d",
        "embedding": "embedding",
        "linear": "linear",
        "softmax": "softmax log_softmax logsoftmax",
    }.items()
    for name in names.split()
}
#: The ordinary work of a transformer. Any other call is a likely gap.
COMMON = POINTWISE | REDUCTIONS | PRODUCTS | KIND_OF_CALL.keys()
#: The computing methods of a tensor. Other methods, such as a cache's, are not operations.
TENSOR_METHODS = (COMMON - {"linear", "embedding", "activation"}) | _words("""
    topk sort argsort argmax argmin cumsum cumprod logcumsumexp logsumexp prod gather scatter
    scatter_add scatter_reduce index_add index_put index_copy bincount histc unique roll unfold
    multinomial inverse
""")
