# Kernel rules: the first that matches gives a kernel its family and label. docs/kernels.md has the
# whole syntax. A rule needs all of its conditions to hold:
#   function  the function or the functor that it launches, with namespaces; * is a wildcard
#   words     any of these words in the function's own name or its functor, in any letter case
#   contains  all of these texts, anywhere in the full name
#   regex     a regular expression, anywhere in the full name
# Without a label, one is made from the name.

# TensorRT-LLM's labels, in its order. People query by them, so they stay first.
- {family: gemm, label: cuBLASGemm, contains: nvjet}
- {family: gemm, label: splitKreduce, contains: splitKreduce_kernel}
- {family: gemm, label: fusedAGemm, contains: fused_a_gemm_kernel}
- {family: norm, label: RMSNorm, contains: RMSNormKernel}
- {family: memory, label: torchCat, contains: CatArrayBatchedCopy}
- {family: elementwise, label: applyMLARope, contains: applyMLARope}
- {family: attention, label: fmhaSm100f, contains: fmhaSm100fKernel_Qkv}
- {family: attention, label: fmhaReduction, contains: fmhaReductionKernel}
- {family: quantization, label: quant, contains: quantize_with_block_size}
- {family: communication, label: AllGather, contains: ncclDevKernel_AllGather_}
- {family: communication, label: ReduceScatter, contains: ncclDevKernel_ReduceScatter_}
- {family: communication, label: allreduce_oneshot, contains: allreduce_fusion_kernel_oneshot_lamport}
- {family: communication, label: allreduce_twoshot, contains: allreduce_fusion_kernel_twoshot_sync}
- {family: moe_routing, label: expandInput, contains: expandInputRowsKernel}
- {family: moe_routing, label: computeStrides, contains: computeStridesTmaWarpSpecializedKernel}
# CUTLASS gives a dense GEMM a plain tuple as its problem shape, and a grouped one GroupProblemShape.
- {family: gemm, label: cutlassGemm, contains: "kernel::GemmUniversal<cute::tuple<"}
- {family: gemm, label: cutlassGroupGemm, contains: "cutlass::device_kernel<cutlass::gemm::kernel::GemmUniversal"}
- {family: activation, label: doActivation, contains: doActivationKernel}
- {family: gemm, label: cutlassGemm, contains: GemmUniversal}
- {family: moe_routing, label: deepseek_v3_topk, contains: deepseek_v3_topk_kernel}
- {family: moe_routing, label: CountAndIndice, contains: computeCountAndIndiceDevice}
- {family: moe_routing, label: Cumsum, contains: computeCumsumDevice}
- {family: moe_routing, label: moveIndice, contains: moveIndiceDevice}
- {family: communication, label: moeAllToAll, contains: moeAllToAllKernel}
- {family: moe_routing, label: moeA2APrepareDispatch, contains: "moe_comm::moeA2APrepareDispatchKernel"}
- {family: communication, label: moeA2ADispatch, contains: "moe_comm::moeA2ADispatchKernel"}
- {family: moe_routing, label: moeA2ASanitizeExpertIds, contains: "moe_comm::moeA2ASanitizeExpertIdsKernel"}
- {family: moe_routing, label: moeA2APrepareCombine, contains: "moe_comm::moeA2APrepareCombineKernel"}
- {family: communication, label: moeA2ACombine, contains: "moe_comm::moeA2ACombineKernel"}
- {family: moe_routing, label: memsetExpertIds, contains: memsetExpertIdsDevice}
- {family: moe_routing, label: blockSum, contains: blockExpertPrefixSumKernel}
- {family: moe_routing, label: globalSum, contains: globalExpertPrefixSumKernel}
- {family: moe_routing, label: globalSumLarge, contains: globalExpertPrefixSumLargeKernel}
- {family: moe_routing, label: mergePrefix, contains: mergeExpertPrefixSumKernel}
- {family: moe_routing, label: fusedBuildExpertMaps, contains: fusedBuildExpertMapsSortFirstTokenKernel}
- {family: activation, label: swiglu, contains: silu_and_mul_kernel}
- {family: elementwise, label: torchAdd, contains: CUDAFunctor_add}
- {family: memory, label: torchFill, contains: "at::native::FillFunctor"}
- {family: reduction, label: triton_fused_add_sum, contains: triton_red_fused_add_sum_0}
- {family: memory, label: torchCopy, contains: "at::native::bfloat16_copy_kernel_cuda"}
- {family: elementwise, label: torchDistribution, contains: distribution_elementwise_grid_stride_kernel}
- {family: elementwise, label: torchArange, contains: "at::native::arange_cuda_out"}
- {family: memory, label: torchDirectCopy, contains: "at::native::direct_copy_kernel_cuda"}
- {family: sampling_sort, label: torchBitonicSort, contains: "at::native::bitonicSortKVInPlace"}
- {family: moe_routing, label: routingInitExpertCounts, contains: routingInitExpertCounts}
- {family: moe_routing, label: routingIndicesCluster, contains: routingIndicesClusterKernel}
- {family: moe_routing, label: routingIndicesCoop, contains: routingIndicesCoopKernel}
- {family: gemm, label: bmm_4_44_32, contains: bmm_E2m1_E2m1E2m1_Fp32_t}
- {family: moe_routing, label: finalize, contains: "finalize::finalizeKernel"}
- {family: gemm, label: bmm_16_44_32, contains: bmm_Bfloat16_E2m1E2m1_Fp32_}
- {family: gemm, label: deep_gemm_gemm, contains: "deep_gemm::sm100_fp8_gemm_1d1d_impl<"}
- {family: quantization, label: per_token_quant, contains: _per_token_quant_and_transform_kernel}
- {family: norm, label: triton_fused_layer_norm, contains: triton_per_fused__to_copy_native_layer_norm_0}
- {family: elementwise, label: flashinferRoPE, contains: "flashinfer::BatchQKApplyRotaryPosIdsCosSinCacheHeadParallelismKernel<"}
- {family: elementwise, label: flashinferRoPE, contains: "flashinfer::BatchQKApplyRotaryPosIdsCosSinCacheKernel<"}
- {family: gemm, label: fp8_blockscale_gemm, contains: "tensorrt_llm::kernels::fp8_blockscale_gemm"}
- {family: elementwise, label: triton_fused_mul_squeeze, contains: triton_poi_fused_mul_squeeze_0}
- {family: memory, label: indexerKCacheScatter, contains: "tensorrt_llm::kernels::indexerKCacheScatterUnifiedKernel"}
- {family: attention, label: deep_gemm_mqa_logits, contains: "deep_gemm::sm100_fp8_paged_mqa_logits<"}
- {family: sampling_sort, label: topKPerRowDecode, contains: "tensorrt_llm::kernels::topKPerRowDecode<"}
- {family: elementwise, label: "torchAdd<int>", contains: "at::native::CUDAFunctorOnSelf_add"}
- {family: embedding_index, label: convert_req_index, contains: _convert_req_index_to_global_index_kernel_with_stride_factor}
- {family: moe_routing, label: preprocess_after_permute, contains: _preprocess_after_permute_kernel}
- {family: quantization, label: masked_index_copy_quant, contains: _masked_index_copy_group_quant_fp8}
- {family: activation, label: swiglu_quant, contains: _silu_and_mul_post_quant_kernel}
- {family: embedding_index, label: masked_index_gather, contains: masked_index_gather_kernel}
- {family: moe_routing, label: finalizeMoeRouting, contains: "tensorrt_llm::kernels::cutlass_kernels::finalizeMoeRoutingKernel<"}
- {family: memory, label: fused_qkvzba_split, contains: fused_qkvzba_split_reshape_cat_kernel}
- {family: conv, label: causal_conv1d_update, contains: "tensorrt_llm::kernels::causal_conv1d::causal_conv1d_update_kernel<"}
- {family: attention, label: fused_delta_rule_update, contains: fused_sigmoid_gating_delta_rule_update_kernel}
- {family: norm, label: layer_norm_fwd_1pass, contains: _layer_norm_fwd_1pass_kernel}
- {family: sampling_sort, label: torchGatherTopK, contains: "at::native::sbtopk::gatherTopK<"}
- {family: activation, label: softmax_warp_forward, contains: "softmax_warp_forward<"}
- {family: activation, label: torchSigmoid, contains: "at::native::sigmoid_kernel_cuda"}
- {family: elementwise, label: torchMul, contains: "at::native::binary_internal::MulFunctor<"}
- {family: attention, label: computeSeqAndPaddingOffsets, contains: "tensorrt_llm::kernels::computeSeqAndPaddingOffsets<"}
- {family: elementwise, label: applyBiasRopeUpdateKVCache, contains: "tensorrt_llm::kernels::applyBiasRopeUpdateKVCacheV2<"}
- {family: moe_routing, label: routingIndicesHistogramScores, contains: "routingRenormalize::routingIndicesHistogramScoresKernel<"}
- {family: moe_routing, label: routingIndicesHistogram, contains: "routingIndicesHistogramKernel<"}
- {family: moe_routing, label: routingIndicesOffsets, contains: "routingIndicesOffsetsKernel<"}
- {family: reduction, label: torchReduceSum, contains: ["at::native::reduce_kernel<", "at::native::sum_functor<"]}
- {family: moe_routing, label: CuteDSLMoePermute, contains: "cute_dsl::moePermuteKernel"}
- {family: gemm, label: CuteDSLGemm, contains: [cute_dsl_kernels, blockscaled_gemm_persistent]}
- {family: gemm, label: CuteDSLGroupedGemmSwiglu, contains: [cute_dsl_kernels, blockscaled_contiguous_grouped_gemm_swiglu_fusion]}
- {family: gemm, label: CuteDSLGroupedGemmFinalize, contains: [cute_dsl_kernels, blockscaled_contiguous_grouped_gemm_finalize_fusion]}

# Inductor. Its names list neighbouring operations too (addmm, all_reduce, attention), so the kind
# of kernel decides: only a template multiplies matrices.
- {family: attention, function: triton_tem_*, words: flex decoding}
- {family: gemm, function: triton_tem_*, words: mm addmm bmm baddbmm}
- {family: attention, function: triton_tem_*, words: attention attn}
- {family: conv, function: triton_tem_*, words: convolution conv}
- {family: gemm, function: triton_tem_*}
- {family: optimizer, function: triton_for_*}
- {family: norm, label: triton_fused_layer_norm, function: "triton_*_fused__to_copy_native_layer_norm_*", regex: 'fused__to_copy_native_layer_norm_\d+$'}
- {family: norm, function: [triton_red_*, triton_per_*, triton_poi_*], words: layer_norm rms_norm group_norm batch_norm rsqrt}
- {family: activation, function: [triton_red_*, triton_per_*, triton_poi_*], words: softmax silu gelu relu sigmoid tanh threshold}
- {family: sampling_sort, function: [triton_red_*, triton_per_*], words: sort argmax topk}
- {family: reduction, function: [triton_red_*, triton_per_*, triton_spl_*]}
- {family: embedding_index, function: triton_poi_*, words: embedding index_select index_put gather scatter, regex: '^(?!.*(all_gather|reduce_scatter))'}
- {family: elementwise, function: triton_poi_*}
- {family: other, label: triton, words: triton, regex: '^triton_(_[\dcde]+)?(\.kd)?$'}

# Tensile, before its tuning parameters can be taken for words.
- {family: gemm, label: tensileReduce, function: Cijk_*, regex: 'Cijk_(?!A[a-z]+_B)'}
- {family: gemm, label: tensileGemm, words: cijk}

# NCCL and RCCL. A generic kernel runs any collective, and its name does not say which.
- {family: communication, label: AllReduce, function: [nccl*, rccl*], words: all_reduce}
- {family: communication, label: AllGather, function: [nccl*, rccl*], words: all_gather}
- {family: communication, label: ReduceScatter, function: [nccl*, rccl*], words: reduce_scatter}
- {family: communication, label: AllToAll, function: [nccl*, rccl*], words: all_to_all all_to_allv}
- {family: communication, label: SendRecv, function: [nccl*, rccl*], words: send recv}
- {family: communication, label: Broadcast, function: [nccl*, rccl*], words: broadcast}
- {family: communication, label: Reduce, function: [nccl*, rccl*], words: reduce}
- {family: communication, label: NCCL, function: [nccl*, rccl*, mscclKernel*]}

# Expert parallelism, custom collectives and symmetric memory.
- {family: communication, label: deepEPNotify, function: ["deep_ep::*", "dpsk::ep::*"], words: notify}
- {family: communication, label: deepEPLayout, function: ["deep_ep::*", "dpsk::ep::*"], words: layout}
- {family: communication, label: deepEPDispatch, function: ["deep_ep::*", "dpsk::ep::*"], words: dispatch}
- {family: communication, label: deepEPCombine, function: ["deep_ep::*", "dpsk::ep::*"], words: combine}
- {family: reduction, words: block_all_reduce warp_all_reduce}
- {family: communication, label: customAllReduce, words: cross_device_reduce quick_reduce}
- family: communication
  words: all_reduce all_gather reduce_scatter all_to_all all_to_allv all2all a2a send_recv
    userbuffers kuserbuffers nvshmem nvshmemi nvshmemx rocshmem mscclpp multimem multi_gpu_barrier
    ep_dispatch ep_combine collective_permute peer_barrier ulysses_pcie rsag barrier_on_stream one_rank_reduce
- family: communication
  function: ["deep_ep::*", "dpsk::ep::*", "hybrid_ep::*", "pplx::*", "mori::*", "mscclpp::*",
    "quickreduce::*", "uccl::*", "nixl_ep::*", "c10d::symmetric_memory::*", dispatchKernel, combineKernel]

# Optimizers, and the multi-tensor kernels of PyTorch, Apex, DeepSpeed and Transformer Engine.
- {family: embedding_index, words: split_embedding dense_embedding embedding_bag}
- family: optimizer
  words: multi_tensor_apply adam adamw adagrad adadelta adafactor lamb lars lion sgd novograd
    rmsprop muon optimizer lpnorm_cleanup amp_update_scale percentile_clipping

# ATen's generic launchers, by their functor.
- {family: sampling_sort, function: "at::native::reduce_kernel", words: argmax argmin}
- {family: reduction, function: "at::native::reduce_kernel"}
- {family: embedding_index, label: torchScatterGather, words: scatter_gather_elementwise}
- {family: embedding_index, words: index_elementwise}
- {family: embedding_index, label: torchRepeatInterleave, function: compute_cuda_kernel}
- {family: norm, label: torchGammaBetaBackward, function: "at::native::GammaBetaBackward*"}
- {family: elementwise, label: torchSubFromScalar, contains: CUDAFunctorOnOther_add}
- {family: norm, label: torchRMSNorm, words: vectorized_layer_norm, regex: '^[^>]*(<unnamed>[^>]*)?, (true|\(bool\)1)>\('}
- {family: embedding_index, label: torchIndexSelect, function: "at::native::*", words: index_select vectorized_gather}
- {family: activation, label: torchSoftmaxBackward, function: "at::native::*", words: softmax_backward}
- {family: activation, label: torchSoftmax, function: "at::native::*", words: softmax_forward}
- {family: norm, words: batch_norm group_norm layer_norm, function: "*elementwise_kernel*"}
- {family: memory, words: copy, function: "*elementwise_kernel*"}
- {family: quantization, words: "*quant* fp8 hfp8", function: "*elementwise_kernel*"}
- family: activation
  function: "*elementwise_kernel*"
  words: silu gelu relu prelu elu glu sigmoid tanh threshold softplus mish hardswish hardsigmoid
    hardtanh softshrink hardshrink
- {family: elementwise, function: ["at::native::*elementwise_kernel*", "elementwise_kernel_with_index", "*kernelPointwiseApply*"]}

# Position encodings and cache writes, which often carry attention's words.
- {family: norm, words: qk_norm qk_rms_norm norm_rope}
- family: memory
  words: reshape_and_cache concat_and_cache cp_gather gather_cache gather_and_maybe_dequant_cache
    append_paged_kv append_paged_kv_mla set_kv_buffer set_mla_kv_buffer store_kv_cache store_kvcache
    update_kv_cache copy_blocks swap_blocks transfer_kv concat_mla quant_and_cache
    split_kv_cache_kernel fused_store load_cache hicache cache_locs
- {family: embedding_index, words: kv_indices page_indices slot_mapping slot_mappings block_table block_tables req_to_token page_table last_loc alloc_extend alloc_decode advance_step}

# Attention: cuDNN, FlashAttention, FlashInfer, FlashMLA, xFormers, vLLM, SGLang, CK, aiter, AOTriton.
- {family: attention, label: cuDNNAttentionBackward, function: cudnn_generated*, words: bprop}
- {family: attention, label: cuDNNAttention, function: cudnn_generated*, words: sdpa flash}
- {family: attention, label: cuDNNAttentionReduce, function: "cudnn::fusion::lean_reduction*"}
- {family: attention, function: "cudnn::fusion::*", words: dot_do_o convert_dq fmha rearrange}
- {family: attention, label: flashAttnCombine, words: flash_fwd_splitkv_combine flash_attn_fwd_combine}
- {family: attention, label: flashAttnBackwardPre, words: flash_bwd_dot_do_o flash_attn_bwd_preprocess}
- {family: attention, label: flashAttnBackwardPost, words: flash_bwd_convert flash_attn_bwd_postprocess}
- {family: attention, label: flashMLACombine, words: flash_fwd_mla_combine}
- {family: attention, label: flashMLA, words: flash_fwd_splitkv_mla}
- {family: attention, label: flashAttnBackward, words: flash_bwd flash_attn_bwd flash_attention_backward}
- {family: attention, label: flashAttn, words: flash_fwd flash_attn_fwd flash_attention_forward}
- {family: attention, label: flashinferPrefill, words: batch_prefill single_prefill prefill_with_kv_cache pod_with_kv_cache}
- {family: attention, label: flashinferDecode, words: batch_decode single_decode}
- {family: attention, label: fmhaBackwardPre, words: fmha_bwd_o_grad_dot_o odo}
- {family: attention, label: fmhaBackwardPost, words: fmha_bwd_convert dq_convert dq_shuffle}
- {family: attention, label: fmhaBackward, words: fmha_bwd fmha_cutlass_b}
- {family: attention, label: fmhaCombine, words: fmha_fwd_split_kv_combine}
- {family: attention, label: fmha, words: fmha}
- {family: attention, label: aiterMLA, function: ["aiter::mla_a*", "aiter::mla_dec*", "aiter::mla_pfl*"]}
- {family: attention, label: aiterPagedAttention, function: "aiter::pa_*"}
- {family: elementwise, words: rope rotary mrope}
- {family: gemm, function: "_cce_*"}
- {family: activation, words: masked_softmax attn_softmax}
- family: attention
  words: attention attn mha mmha mla mqa gqa xqa sdpa flash_decoding paged_decode merge_state
    merge_states bwd_kernel_dk_dv bwd_kernel_dq bwd_kernel_fuse bwd_preprocess fwd_kernel_stage
    fwd_grouped_kernel_stage fwd_kernel_unified prepare_varlen flashmla nsa dsa msa swa lse
    sparse_decode sparse_fwd split_kv dkv dqkv
- {family: attention, function: ["flash::*", "pytorch_flash::*", "flashinfer::PersistentKernel*", "*::flash_attention::*", "*::fused_attn::*", "*::context_parallel::*", _fwd_kernel, _bwd_kernel, reduce_segments]}

# Mamba and linear attention count as attention: they mix tokens in its place.
- family: attention
  words: selective_scan selective_state selective_scan_update chunk_scan chunk_state state_passing
    chunk_cumsum chunk_local_cumsum bmm_chunk delta_rule fused_recurrent chunk_fwd chunk_bwd
    chunk_gla chunk_scaled_dot solve_tril recompute_w_u inverse_kernel wy_repr gdn kda ssm mamba wkv
    ssu gla gsa hgrn rwkv dplr gated_delta retention chunkwise seg_la
- {family: attention, function: [chunk_*_fwd*, chunk_*_bwd*, fused_chunk_*, parallel_*_fwd*, parallel_*_bwd*]}

# Convolution comes before GEMM, in whose terms it is often named.
- {family: memory, label: nchwToNhwc, words: nchw_to_nhwc}
- {family: memory, label: nhwcToNchw, words: nhwc_to_nchw}
- {family: memory, label: batchedTranspose, function: batched_transpose_*}
- {family: conv, words: causal_conv1d sconv depthwise winograd_forward winograd_wgrad reduce_wgrad}
- {family: conv, label: convOffsets, function: "cask*", words: offsets}
- {family: conv, label: convWgrad, words: wgrad wrw conv_bwd_weight, regex: 'cudnn|igemm|implicit|[cC]onv|nd?hwc|_engine|grad2d'}
- {family: conv, label: convWgrad, function: "ck::*", words: bwd_weight}
- {family: conv, label: convSplitKReduce, function: "cutlass*cudnn*", words: reduce_split_k}
- {family: conv, label: convDgrad, words: dgrad igemm_bwd conv_bwd_data, regex: 'cudnn|igemm|implicit|[cC]onv|nd?hwc|_engine|grad2d'}
- {family: conv, label: convFprop, words: fprop igemm_fwd conv_fwd implicit_convolve}
- {family: conv, label: cuDNNConv, words: scudnn hcudnn icudnn, regex: '\dx\d'}
- {family: conv, label: cuDNNConv, words: cudnn, regex: '\dcudnn_'}
- {family: conv, label: convFFTGemm, words: gcgemm}
- family: conv
  words: conv convolution convolve winograd implicit_gemm im2col col2im im2d2col im3d2col col2im2d
    col2im3d vol2col col2vol fft2d fft1d flip_filter mult_and_sum_complex miopen_sp3

# GEMM. A library's kernels share a label, since it picks another for each problem size.
- {family: gemm, label: cuBLASEpilogue, function: "*epilogue::impl::*"}
- {family: gemm, label: cuBLASGemm, words: xmma_gemm gemvx gemv2 gemv_nsp gemmk1 gemm_sn magma_sgemm}
- family: gemm
  label: cuBLASGemm
  words: "*gemm*"
  function: [ampere_*, volta_*, turing_*, maxwell_*, hopper_*, sgemm_*, cutlass_7*, cutlass_8*, cutlass3x_*]
- {family: gemm, function: [dot_kernel, reduce_1Block_kernel], contains: cublas}
- {family: gemm, label: deepGemm, function: "deep_gemm::*", words: gemm}
- {family: gemm, label: ckMoeGemm, function: ["ck::*", "ck_tile::*"], words: moe_gemm moe_mxgemm moe_flatmm}
- {family: gemm, label: ckGemm, function: ["ck::*", "ck_tile::*"], words: gemm flatmm contraction}
- {family: gemm, label: fusedMoeGemm, words: fused_moe_kernel fmoe}
- {family: gemm, label: fusedMoeGemm, function: "fused_moe::run_global"}
- {family: gemm, label: weightOnlyGemm, function: "*::weight_only::kernel"}
- {family: gemm, label: trtllmBatchedGemm, function: [bmm_*_t*x*]}
- {family: gemm, label: tritonMoeGemm, words: matmul_ogs}
- {family: moe_routing, words: finalize_matmul group_gemm_starts moe_mm_data gemm_problem_sizes compute_problem_sizes}
- {family: quantization, words: marlin_repack}
- family: gemm
  words: gemm *gemm gemv* *gemv matmul matvec mul_mat mm bmm addmm marlin machete wv_split_k llmm
    splitk_reduce w8a8_block trsm syrk xmma lora_shrink lora_expand bgmv sgmv lora_a lora_b
    mma wmma umma wgmma mfma stream_k fc1 fc2 wv_split_kq wv_split_krc moe_lora
    batched_triton scatter2scatter sdd dsd

# Mixture of experts, but for its GEMMs and its traffic.
- {family: activation, function: "moe::dev::activation::*"}
- {family: activation, words: act_and_mul silu_and_mul gelu_and_mul silu_mul}
- family: moe_routing
  words: moe expert experts route routes routed routing router eplb gating topk_softmax topk_sigmoid grouped_topk fused_gate
    bitmatrix topk_forward writeback_idx ep_scatter ep_gather pre_reorder post_reorder src2dst
    seg_indptr compute_arg_sorts row_id_map unpermute sort_chunks shuffle_rows finalize_scatter
    finalize_deep_seek topk_with_score_function topk_with_k2 group_idx_and_topk multihot
    deepep_permute masked_m gateup_input
- {family: moe_routing, function: ["moe::*", "*::moe::*", _permute_kernel, finalizeKernel*]}

# The rest goes by the usual words for each operation; a fused kernel takes the first that fits.
- family: norm
  words: norm *layernorm* *rmsnorm* batchnorm groupnorm instancenorm normalization normalize rms bn_fw bn_bw
    ln gamma_beta rowwise_moments compute_fused_params compute_backward_fused_params
    compute_internal_gradients cu_compute_grad_input lrn
- {family: sampling_sort, function: ["flashinfer::sampling::*", "at::native::mbtopk::*", "at::native::sbtopk::*"]}
- family: sampling_sort
  words: sort* argsort searchsorted topk topp minp sampling sample sampler multinomial argmax argmin
    penalty penalties gumbel beam rejection radix onesweep bitmask logits_processor verify_tree
    build_tree randperm speculative eagle draft accept temperature logprob logprobs
- {family: reduction, words: cross_entropy nll_loss loss xentropy kl_div kldiv jsd grpo tv_distance vocab_parallel_ce}
- {family: quantization, words: act_quant activation_quant}
- family: activation
  words: softmax* silu dsilu swish swiglu dswiglu geglu reglu glu gelu dgelu relu drelu srelu sigmoid
    tanh activation gated_act act elu logsigmoid sparsemax softcap
- {family: activation, function: "transformer_engine::*unary*", regex: '[gsr]elu|silu'}
- family: quantization
  words: quant* dequant* requant* fp8 fp4 nvfp4 mxfp int8 amax absmax cast_transpose
    swizzle_row_scaling swizzle_col_scaling block_scale_interleave scale_1x128 ue8m0 awq gptq
- {family: quantization, function: "transformer_engine::*", words: cast}
- {family: quantization, function: "transformer_engine::delayed_scaling_recipe::*"}
- {family: quantization, function: "deep_gemm::*", words: transpose}
- {family: embedding_index, function: "fbgemm_gpu::*"}
- family: embedding_index
  words: embedding embeddings embs emb index indices indexing gather scatter lookup jagged bucketize
    compute_grad_weight sum_and_scatter partial_segment partial_segments partials_per_segment
    segment_offsets to_dense one_hot compute_position seq_lens
- {family: memory, words: sub_tensor_op_with_scalar sub_tensor_op_with_sub_tensor sub_tensor_op_with_cast}
- family: memory
  words: copy cpy memcpy memset memzero fill transpose permute concat concatenate cat pad padding slice
    reshape flip roll zero zeros set_tensor tensor_transform convert_tensor contiguous pack unpack
    unpad interleave relayout scale_packed_tensor
- family: reduction
  words: reduce reduction sum mean variance welford cumsum scan pool pooling maxpool avgpool
    histogram bincount unique device_select device_compact run_length nonzero dot nrm2 asum logsumexp
- family: elementwise
  words: elementwise pointwise unary binary add sub mul div multiply divide subtract scale scal axpy
    saxpy bias residual dropout cast convert clamp clip where select compare exp log sqrt rsqrt
    arange iota triu tril mask masked upsample interpolate grid_sampler op_tensor op_generic_tensor
    rng philox random curand addcmul bcast hadamard mhc sinkhorn modulate affine nvfuser assert_async
- {family: elementwise, function: [fusion, fusion_*, fusion.*, "*_fusion", "*_fusion_*", "*_fusion.*", wrapped_*, "CudaCodeGen::*"]}
- {family: memory, label: xlaAutotuneBuffers, function: "stream_executor::gpu::*", words: redzone_allocator repeat_buffer}
- {family: reduction, label: xlaAutotuneCompare, function: "*xla_*_comparison"}
- {family: other, label: xlaAutotuneDelay, function: "stream_executor::gpu::*DelayKernel"}
- {family: other, label: spin_kernel, function: "at::cuda::spin_kernel"}
- {family: elementwise, regex: '^cupy_\w+__'}
