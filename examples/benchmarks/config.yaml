# Every kind of benchmark, for one NVIDIA GPU. From the repository's root:
#   snakemake --cores 2 --configfile examples/benchmarks/config.yaml
benchmarks:
  ceilings:
    kind: ceilings

  matmul:
    kind: proton_sweep
    title: fp16 product with 8192 × 8192 weights
    functions:
      - examples/benchmarks/matmul.py:triton_matmul
      - examples/benchmarks/matmul.py:cublas_matmul
    labels: [Triton, cuBLAS]
    parameter: m
    values: [16, 64, 128, 256, 512, 1024, 4096]
    x_label: Batch size (m)
    useful: matmul

  sparse:
    kind: block_sparse
    title: Block-sparse product, fp16
    ops:
      - dense_dense_mm
      - torch_matmul
      - linear
      - bsr_dense_mm
      - bsr_dense_mm_with_meta
      - bsr_scatter_mm6
      - bsr_scatter_mm2
      - bsr_scatter_mm
    m: 8192
    bm: 128
    sparsity: [0.3, 0.5, 0.7, 0.8, 0.9]

  star:
    kind: block_sparse
    ops: [dense_dense_mm, bsr_dense_mm_with_meta, bsr_scatter_mm6]
    m: 8192
    bm: 128
    sparsity: 0.9
    star: true
    # 0 pins a parameter to torch's default. The other three are searched.
    split_n: 0
    group_size: 0
    tile_m: 128

  conv:
    kind: conv
    dtypes: [tf32, fp16]
    shapes:
      # ResNet-50's stem, and a 3×3 convolution from its first and last stages.
      - {batch: 128, in_channels: 3, out_channels: 64, input: [224, 224], filter: 7, stride: 2, padding: 3}
      - {batch: 128, in_channels: 64, out_channels: 64, input: [56, 56], filter: 3, padding: 1}
      - {batch: 128, in_channels: 512, out_channels: 512, input: [7, 7], filter: 3, padding: 1}
      # Depthwise, 1-D and 3-D.
      - {batch: 128, in_channels: 256, out_channels: 256, groups: 256, input: [28, 28], filter: 3, padding: 1}
      - {batch: 32, in_channels: 512, out_channels: 512, input: [3000], filter: 3, padding: 1}
      - {batch: 8, in_channels: 128, out_channels: 128, input: [16, 56, 56], filter: 3, padding: 1}
      # As ckProfiler spells a shape.
      - 2 1 128 256 192 3 3 71 71 2 2 1 1 1 1 1 1
