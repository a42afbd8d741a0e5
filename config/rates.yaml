# What the kernels that a fix brings in reach. docs/fixes.md says how they price a fix.
# A list is [cautious, typical, hopeful], which give a gain and its range.
# `source` says where a figure is from. "GPT-2" and "ResNet-50" are our captures of those on an
# H100 SXM with torch 2.11. "Estimate" means that no kernel was measured for it.
# `gpus` has other figures for the entries of gpus.yaml whose names begin so.

# Shares of the datasheet. A GPU's measured ceilings take their place.
ceiling:
  bandwidth: {value: 0.89, source: "GPT-2's elementwise kernels move 2.9 to 3.1 of 3.35 TB/s"}
  fp32: {value: 0.79, source: "GPT-2's GEMMs reach 47 to 54 of 67 TFLOP/s"}
  tf32: {value: [0.55, 0.64, 0.75], source: "GPT-2's reach 210 to 370 of 495 TFLOP/s"}
  bf16: {value: [0.68, 0.8, 0.86], source: "GPT-2's reach 600 to 850 of 989 TFLOP/s"}
  fp16: {value: [0.68, 0.8, 0.86], source: "a ViT-L's reach 690 to 790 of 989 TFLOP/s"}

# Shares of the ceiling for their dtype.
compute:
  product: {value: 1, source: the ceiling is theirs}
  convolution: {value: [0.55, 0.7, 0.85], source: "ResNet-50's 3×3 reach 430 to 690 TFLOP/s"}
  attention:
    value: [0.25, 0.32, 0.55]
    source: GPT-2's causal attention reaches 235 TFLOP/s
    gpus:
      A100: {value: [0.4, 0.7, 0.85], source: "FlashAttention-2 reports 50 to 73% of the peak"}
  attention_fp32:
    value: [0.45, 0.54, 0.8]
    source: 29 TFLOP/s, from GPT-2's step with and without it
    gpus:
      A100: {value: [1.2, 1.65, 1.9], source: "in NERSC's 2024 ViT, 6.9 times as slow as in bf16"}
  # GEMMs whose rows start at multiples of only so many bytes, where tensor cores want 16.
  aligned_2: {value: [0.12, 0.16, 0.3], source: "GPT-2's head reaches 95 to 152 TFLOP/s in bf16"}
  aligned_4: {value: [0.3, 0.42, 0.5], source: "it reaches 119 to 131 TFLOP/s in TF32"}
  aligned_8: {value: [0.4, 0.55, 0.7], source: estimate}

# Shares of the bandwidth's ceiling.
traffic:
  plain: {value: 1, source: the ceiling is theirs}
  fused: {value: [0.5, 0.85, 1], source: "GPT-2's move 1.8 to 3.1 TB/s, and those that transpose less"}
  optimizer: {value: [0.76, 0.87, 0.9], source: "fused AdamW moves 2.6 TB/s in fp32, and 2.3 in bf16"}
  cast: {value: [0.65, 0.8, 1], source: "GPT-2's casts move 1.9 TB/s to fp32, and 3.0 to bf16"}
  transpose: {value: [0.5, 0.7, 0.8], source: "ResNet-50's layout kernels"}
  batch_norm_nhwc: {value: [0.18, 0.38, 0.55], source: "from the steps of ResNet-50 and a 3-D one"}
  depthwise_nhwc: {value: [0.12, 0.25, 0.45], source: estimate}

factor:
  kernel_us: {value: 3, source: "the smallest GEMMs of a BERT take 3 to 6 µs"}
  profiled_host: {value: [1.2, 1.5, 1.9], source: "nsys slows a BERT's host by 1.5, and an MLP's by 1.4"}
  # Of the time for the launches that compiling saves, what the host gains. Guards take some back.
  compiled_launches: {value: [0.3, 1, 1], source: "an MLP's host gains it all, and a MobileNet's nothing"}
  # Of its FLOPs, for attention with a square mask per sequence. Mostly that hides only the future.
  square_mask: {value: [1, 0.6, 0.5], source: "Hugging Face's decoders make one, also without padding"}
  # A kernel that is n times slower than these rates give is replaced by one that is n to this
  # power slower. A convolution's shape holds it back in any dtype, a GEMM's only in part.
  shortfall_product: {value: [1, 0.5, 0], source: estimate}
  shortfall_other: {value: [1, 1, 0.7], source: estimate}
  aligned_fp32: {value: [0.98, 0.93, 0.88], source: "padding GPT-2's head gains 5.5 ms in fp32"}
  # In 16 bits, the time of the memory-efficient kernel for that of FlashAttention or cuDNN. Only
  # it takes a bias that is learnt, or heads wider than 256.
  general_attention: {value: [3.5, 2.5, 1.5], source: estimate}
  # PyTorch has cuDNN's batch norm for fp32 and fp16, and in bf16 runs its own.
  batch_norm_bf16: {value: [2, 1.5, 1.1], source: "from the steps of a DCGAN and a U-Net in both"}

# For traces without shapes.
unshaped:
  flops_per_byte: {value: [50, 100, 200], source: "GPT-2's GEMMs have 125 in fp32"}
  bandwidth_used: {value: [0.45, 0.7, 0.9], source: "GPT-2's kernels between its GEMMs use 0.7"}
  fused_time:
    value: [0.95, 0.55, 0.4]
    source: compiling leaves 0.46 of their time in GPT-2, and torch 2.0 left 0.96 in NERSC's ViT
  batch_norm_nhwc_time: {value: [0.8, 0.45, 0.35], source: "ResNet-50 keeps 0.4 of PyTorch's own"}
  # Of the time between attention's two GEMMs, what the fused kernel takes beyond those GEMMs.
  attention_time: {value: [0.15, 0, 0], source: "in GPT-2 it is faster than the GEMMs alone"}
  attention_time_fp32: {value: [0.5, 0.2, 0], source: "0.24 in GPT-2 with TF32, and none without"}
