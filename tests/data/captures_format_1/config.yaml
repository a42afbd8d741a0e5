# What made this folder, on an H200. The capture's report is left out. Change nothing here.
experiments:
  layers:
    command: python -m tracefold_workload --mode {mode}
    grid: {mode: [graphs]}
    nsys: {capture_range: cudaProfilerApi}
benchmarks:
  ceilings: {kind: ceilings}
  conv:
    kind: conv
    dtypes: [tf32, fp16]
    shapes:
      - {batch: 128, in_channels: 3, out_channels: 64, input: [224, 224], filter: 7, stride: 2, padding: 3}
      - {batch: 128, in_channels: 64, out_channels: 64, input: [56, 56], filter: 3, padding: 1}
