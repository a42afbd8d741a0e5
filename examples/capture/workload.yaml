# The built-in workload:  snakemake --profile slurm --configfile examples/capture/workload.yaml
experiments:
  layers:
    command: python -m tracefold_workload --phase {phase} --mode {mode}
    world_sizes: [1, 2]
    grid:
      phase: [decode, prefill]
      mode: [eager, graphs]
    nsys: {capture_range: cudaProfilerApi}
    time: 10m
