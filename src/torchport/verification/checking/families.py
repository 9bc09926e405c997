"""What the schemas don't say about ATen's ops. A name stands for its overloads and its in-place and foreach forms."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# They allocate, describe or schedule, and compute no value.
NO_VALUES = _names("""
    empty empty_like empty_strided empty_permuted new_empty new_empty_strided _unsafe_view unsafe_split
    unsafe_split_with_sizes _resize_output resize resize_as set record_stream is_pinned _pin_memory is_set_to
    is_same_size _has_same_storage_numel _has_compatible_shallow_copy_type _efficientzerotensor _fused_sdp_choice
    _new_zeros_with_same_feature_meta _use_cudnn_ctc_loss _use_miopen_ctc_loss _cudnn_rnn_flatten_weight
    _cudnn_init_dropout_state
    sym_size sym_stride sym_numel sym_storage_offset is_contiguous is_coalesced _nnz sparse_dim dense_dim
""")
SILENT_NAMESPACES = _names("prim profiler")
COLLECTIVE_NAMESPACES = _names("c10d _c10d_functional _c10d_functional_autograd c10d_functional symm_mem fsdp")

# The result depends on more than the arguments' values, or each backend chooses its own form.
BACKEND_SPECIFIC = _names("""
    as_strided_copy as_strided_scatter _reshape_alias_copy linalg_ldl_factor_ex _convert_weight_to_int4pack
    _weight_int4pack_mm _embedding_bag_backward _embedding_bag_dense_backward
    _embedding_bag_per_sample_weights_backward
""")

# They move or select values and never round, so the device must match the CPU exactly.
EXACT = _names("""
    _to_copy copy clone fill zero zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full eye
    scalar_tensor _local_scalar_dense cat stack flip roll repeat tril triu constant_pad_nd reflection_pad1d
    reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d index index_select gather
    take embedding masked_select masked_fill masked_scatter index_fill index_copy where abs neg sign floor ceil trunc
    round frac fmax fmin nextafter copysign heaviside nan_to_num slice_scatter select_scatter diagonal_scatter
    diag_embed channel_shuffle _unsafe_index max_unpool2d max_unpool3d upsample_nearest1d upsample_nearest2d
    upsample_nearest3d _unique _unique2 unique_dim unique_consecutive
    relu threshold threshold_backward clamp clamp_min clamp_max hardtanh maximum minimum max min amax amin aminmax
    sort topk kthvalue median nanmedian mode cummax cummin max_pool2d max_pool2d_with_indices max_pool3d_with_indices
    adaptive_max_pool2d adaptive_max_pool3d select_backward slice_backward pixel_shuffle pixel_unshuffle im2col
""")
# Likewise, unless they are told to accumulate or reduce.
OVERWRITING = _names("scatter index_put _index_put_impl _unsafe_index_put put")

# Each result element depends on the same element of the arguments, although torch doesn't tag them as pointwise.
ELEMENTWISE = _names("""
    _to_copy copy clone fill zero where masked_fill gelu gelu_backward silu_backward native_dropout_backward
    uniform normal bernoulli random exponential zeros_like ones_like full_like native_dropout
""")
FOREACH_REDUCTIONS = _names("norm max powsum")
FUSED_OPTIMIZERS = _names("_fused_adam _fused_adamw _fused_sgd _fused_adagrad")
# A rounding or two, so that even an optimizer's small update stands out.
ARITHMETIC = _names("add sub rsub mul div addcmul addcdiv lerp sqrt reciprocal")

ATTENTION = _names("""
    _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_backward
    _scaled_dot_product_efficient_attention _scaled_dot_product_efficient_attention_backward
    _scaled_dot_product_cudnn_attention _scaled_dot_product_cudnn_attention_backward
    _scaled_dot_product_attention_math_for_mps
""")
MATRIX_PRODUCTS = _names("mm bmm addmm baddbmm addbmm mv addmv linear linear_backward _addmm_activation _trilinear")
CONVOLUTIONS = _names("convolution _convolution convolution_backward")
RECURRENT = _names("_cudnn_rnn _cudnn_rnn_backward _lstm_mps lstm_mps_backward")
# Sums of products: they accumulate in float32 whatever the dtype, and CUDA may round their inputs to TF32.
PRODUCTS = ATTENTION | MATRIX_PRODUCTS | CONVOLUTIONS | RECURRENT
# Their CUDA kernels call cuBLAS, which may do the same.
WITH_PRODUCTS_INSIDE = _names("""
    _native_multi_head_attention _transformer_encoder_layer_fwd affine_grid_generator conv_tbc cholesky_solve
    cholesky_inverse triangular_solve
""")

BATCH_NORMS = _names("""
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training _batch_norm_with_update
    _batch_norm_no_update cudnn_batch_norm miopen_batch_norm
""")
# A GPU may round these sums to half precision after every term: see accumulation.py.
SCATTERED_SUMS = _names("""
    index_add scatter_add scatter scatter_reduce index_reduce index_put _index_put_impl _unsafe_index_put put
    _unsafe_masked_index_put_accumulate embedding_dense_backward cumsum unfold_backward col2im addbmm
""")

# Given half precision, their kernels compute in float32 and round once or twice. Of other ops that is not known.
FLOAT32_INSIDE = (ARITHMETIC | BATCH_NORMS) | _names("""
    exp exp2 expm1 log log2 log1p rsqrt sin cos tanh erf sigmoid silu gelu softplus leaky_relu silu_backward
    gelu_backward native_dropout_backward sum nansum mean linalg_vector_norm var std var_mean dot _softmax _safe_softmax
    _log_softmax native_layer_norm native_layer_norm_backward _fused_rms_norm avg_pool2d _adaptive_avg_pool2d
""")

# Each element is right to a few steps of its own size, however large the others are.
RELATIVE = _names("mul div sqrt rsqrt reciprocal exp exp2 native_dropout_backward")
# Each element is computed apart from the others, so its errors follow from its own inputs.
SEPARATE_ELEMENTS = _names("_softmax _safe_softmax sum nansum mean linalg_vector_norm norm var std mv addmv")
# Likewise each row and each column. In a convolution, each channel and each image.
SEPARATE_ROWS = (SEPARATE_ELEMENTS | MATRIX_PRODUCTS | CONVOLUTIONS) | _names("""
    index_add scatter_add embedding_dense_backward cumsum _fft_c2c
""")
# They subtract nothing, so no rounding makes their result zero.
NO_CANCELLATION = _names("_softmax _safe_softmax mul div sqrt rsqrt reciprocal exp exp2 sigmoid")
# Their small results rightly lose their digits: to 1 + erf(x) or the like, or to a row that is transformed with them.
ABSOLUTE_ERRORS = _names("""
    gelu gelu_backward _addmm_activation mish mish_backward special_ndtr special_log_ndtr _log_softmax logsumexp
    binary_cross_entropy binary_cross_entropy_with_logits soft_margin_loss _cdist_forward _euclidean_dist
    _log_softmax_backward_data _fft_r2c _fft_c2r
""")
# A gradient jumps to zero where its coordinate is rounded past the image's edge.
GRID_GRADIENTS = _names("grid_sampler_2d_backward grid_sampler_3d_backward cudnn_grid_sampler_backward")
# Minus infinity in `self` is a mask: every algorithm passes it on, and it spoils no other element.
MASKED_BY_SELF = _names("addmm baddbmm addbmm addmv _log_softmax logsumexp _logcumsumexp")
# They first take the largest of a row from the others, which is exact however large a mask has made them all.
SOFTMAXES = _names("_softmax _safe_softmax _log_softmax")
# CUDA's kernels hold their constants in float32, also for float64.
FLOAT32_CONSTANTS = _names("hardswish hardswish_backward hardsigmoid hardsigmoid_backward")

# Arguments that are a kernel's own memory: it may change them.
WORKSPACES = _names("reserve reserveSpace dropout_state workspace")

# Tensors that must fit the other arguments. With made-up values a kernel could read out of bounds.
DEPENDENT = _names("""
    logsumexp reserve z_state workspace log_alpha offsets lengths input_lengths target_lengths pivots LU_pivots
""")

# How many leading results have a meaning that all backends share. The rest is for the backend's own backward pass.
SHARED_RESULTS = {
    **dict.fromkeys(BATCH_NORMS, 1),  # mps saves the variance where the CPU saves its inverse root
    **{name: 1 for name in ATTENTION if not name.endswith("_backward")},
    **dict.fromkeys(_names("log_sigmoid_forward _embedding_bag _embedding_bag_forward_only _ctc_loss"), 1),
    **dict.fromkeys(_names("_linalg_det _linalg_solve_ex linalg_lstsq _fused_rms_norm _thnn_fused_gru_cell"), 1),
    **dict.fromkeys(_names("_linalg_slogdet _thnn_fused_lstm_cell"), 2),
    **dict.fromkeys(_names("_cudnn_rnn _lstm_mps"), 3),
}
