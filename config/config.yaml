# yaml-language-server: $schema=schema.json
# Paths are relative to the folder in which the workflow runs.

experiments:
  # `tracefold profile --try -- python gpt.py` on an H200: the capture, and its trials. Its memory
  # record is of a second capture of the same program.
  gpt2:
    traces: examples/gpt2

  # examples/pytorch/train.py on an H200. The script has no ranges: the capture added them.
  llama_training:
    traces: examples/llama_training

  # Real traces of two decoder layers on an H200, at world sizes 1, 2 and 4. The ranks shared that
  # one GPU, so their collectives take milliseconds and say nothing about scaling.
  decode_graph:
    traces: examples/decode_graph

  # The built-in workload on an H200, from decode to long prefill, with a roofline per layer.
  layer_roofline:
    traces: examples/roofline/layers

  # Your own traces: .nsys-rep, .sqlite, or the PyTorch profiler's .json and .json.gz.
  # existing:
  #   traces: path/to/folder
  #   warmup_times: 2       # runs to drop; default: what the markers say, else the slow ones
  #   module: MoE           # keep only the work under this range
  #   step: "^iteration"    # the ranges that are runs; default: found in the trace

  # A command to capture, with one nsys per rank.
  # mine:
  #   command: python train.py
  #   world_sizes: [1, 8, 64]
  #   inputs: [train.py]    # captured again when one of these changes
  #   steps: {skip: 10, take: 10}  # trace these steps, then end the job; default: the whole run
  #   scaling: weak         # each rank keeps its share of the work; default: strong

# Rooflines of Proton profiles, x,flops,bytes,time_ns tables or ckProfiler logs.
# rooflines:
#   matmul: {files: [triton.csv, cublas.csv], device: H200, dtype: bf16}

# What changed between two experiments, variants or folders of stored results.
# comparisons:
#   my_change:
#     base: existing
#     new: mine
#     fail_above: 2         # fail if a step is significantly slower by more than 2%

# What jobs ask Slurm for, under `--profile slurm`.
# cluster:
#   partition: gpu
#   analysis_partition: cpu
#   account: my-project
#   gpus_per_node: 8
#   time: 30m

# kernel_rules: [my_kernels.yaml]   # tried before the built-in rules
# nsys: /opt/nsys/bin/nsys          # default: on PATH, else in its usual install places
