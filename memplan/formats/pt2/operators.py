"""What PyTorch's operators do to memory, by name. A saved program does not say.

The operators' schemas are not enough: they call `reshape` a view though it may copy, and do not
tell that `dropout` may return its operand.
"""

import re


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


VIEWS = _names(
    """
    _conj _neg_view _reshape_alias _unsafe_view adjoint alias as_strided
    broadcast_to chunk conj detach diagonal dsplit expand expand_as hsplit imag
    lift_fresh linalg_diagonal mH mT matrix_H moveaxis movedim narrow numpy_T permute positive real
    select slice split split_with_sizes squeeze swapaxes swapdims t tensor_split transpose unbind
    unflatten unfold unsafe_chunk unsafe_split unsafe_split_with_sizes unsqueeze view view_as
    view_as_complex view_as_real vsplit
    """
)
"""Every result is a view of the first operand."""
VIEWS_OF_EACH = _names("atleast_1d atleast_2d atleast_3d broadcast_tensors meshgrid")
RESHAPES = _names("flatten ravel reshape reshape_as")
"""A view if the operand's strides allow it; `ravel` only of a contiguous one."""
CONVERSIONS = _names("contiguous to type_as")
"""The operand itself, if it is already as asked for."""
DROPOUTS = _names("alpha_dropout dropout feature_alpha_dropout feature_dropout")
"""The operand itself, unless training."""

ELEMENTWISE = _names(
    """
    __and__ __or__ __xor__ abs absolute acos acosh add addcdiv addcmul arccos arcsin arctan asin
    asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift
    bitwise_xor ceil celu clamp clamp_max clamp_min clip clone copysign cos cosh div divide elu eq
    erf erfc erfinv exp exp2 expm1 floor floor_divide fmax fmin fmod frac ge gelu greater gt
    hardshrink hardsigmoid hardswish hardtanh hypot isfinite isinf isnan le leaky_relu lerp less log
    log10 log1p log2 log_sigmoid logaddexp logical_and logical_not logical_or logical_xor logit lt
    masked_fill maximum minimum mish mul multiply nan_to_num ne neg negative pow prelu reciprocal
    relu relu6 remainder round rsqrt rsub selu sigmoid sign silu sin sinh softplus softshrink sqrt
    square sub subtract tan tanh threshold true_divide trunc where xlogy
    """
)
NORMS = _names(
    "_batch_norm_with_update _native_batch_norm_legit batch_norm instance_norm native_batch_norm"
)
"""In training they update their running statistics."""
RANDOM = _names(
    """
    bernoulli multinomial native_dropout normal rand rand_like randint randint_like randn randn_like
    randperm
    """
)
_OTHER_FRESH = _names(
    """
    _adaptive_avg_pool2d _adaptive_avg_pool3d _batch_norm_no_update _cdist_forward _convolution
    _embedding_bag _embedding_bag_forward_only _fft_c2c _fft_c2r _fft_r2c _int_mm _log_softmax
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _pdist_forward
    _safe_softmax _scaled_dot_product_efficient_attention _scaled_dot_product_flash_attention
    _scaled_dot_product_flash_attention_for_cpu _scaled_mm _softmax _unsafe_index _unsafe_index_put
    _upsample_bicubic2d_aa _upsample_bilinear2d_aa _upsample_nearest_exact2d _weight_norm
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
    adaptive_max_pool2d adaptive_max_pool3d addbmm addmm addmv all amax amin aminmax angle any
    arange argmax argmin argsort argwhere avg_pool1d avg_pool2d avg_pool3d baddbmm bilinear
    binary_cross_entropy binary_cross_entropy_with_logits bincount block_diag bmm bucketize cat
    cdist channel_shuffle col2im complex concat concatenate constant_pad_nd conv1d conv2d conv3d
    conv_transpose1d conv_transpose2d conv_transpose3d convolution copy cosine_similarity
    count_nonzero cross cross_entropy_loss cummax cummin cumprod cumsum diag diag_embed
    diagonal_scatter diff dot einsum embedding embedding_bag empty empty_like empty_permuted
    empty_strided eye fft_fft fft_fft2 fft_fftn fft_ifft fft_ifft2 fft_ifftn fft_irfft fft_irfft2
    fft_irfftn fft_rfft fft_rfft2 fft_rfftn fill flip full full_like gather glu grid_sampler
    grid_sampler_2d grid_sampler_3d group_norm gru gru_cell hann_window hstack im2col index
    index_add index_fill index_put index_select isclose isin istft kl_div kthvalue l1_loss
    layer_norm linalg_cross linalg_norm linalg_vector_norm linear linspace log_softmax logsumexp
    lstm lstm_cell masked_scatter masked_select matmul max max_pool1d max_pool2d
    max_pool2d_with_indices max_pool3d max_pool3d_with_indices mean median min mm mse_loss mv
    native_group_norm native_layer_norm new_empty new_full new_ones new_zeros nll_loss nll_loss_nd
    nonzero norm one_hot ones ones_like outer pad pixel_shuffle pixel_unshuffle polar prod
    reflection_pad1d reflection_pad2d reflection_pad3d repeat repeat_interleave replication_pad1d
    replication_pad2d replication_pad3d rms_norm rnn_relu rnn_tanh roll scalar_tensor
    scaled_dot_product_attention scatter scatter_add scatter_reduce searchsorted select_scatter
    slice_scatter smooth_l1_loss softmax sort stack std std_mean stft sum take take_along_dim
    tensordot tile topk trace tril triu upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_trilinear3d var var_mean
    vstack zeros zeros_like
    """
)
FRESH = ELEMENTWISE | NORMS | RANDOM | _OTHER_FRESH
"""Their results are new tensors, as are those of every `*_copy`."""
OVER_WHOLE_STORAGE = _names("copy diagonal_scatter select_scatter slice_scatter")
"""The result lies in a copy of its first operand's whole storage, even if that is a slice."""
OUT_OVERLOAD = re.compile(r"(?:^|_)(?:out|Out|values)|^dim_m(?:ax|in)$")
"""The overloads that write their results into their last operands, as with `out=`."""
NUMBERS = _names(
    """
    _assert_async _assert_scalar _assert_tensor_metadata _local_scalar_dense equal item
    sym_constrain_range sym_constrain_range_for_size sym_numel sym_size sym_storage_offset
    sym_stride
    """
)
"""They read tensors, and give a number or nothing."""
REBINDING = _names("resize_ resize_as_ set_")
"""They may give their operand other bytes."""
FRESH_NAMESPACES = ("quantized_decomposed", "dim_order_ops")

WRAPPERS = _names("wrap_with_autocast wrap_with_set_grad_enabled")
"""They run their graph once on their operands, and return its very results."""
CONTROL_FLOW = _names("cond map_impl scan while_loop")
"""Their graphs may neither change their operands nor return views of them."""
