# For exporting reports under `--sdm conda`. Keep its nsys at least as new as gpu.yaml's.
channels:
  - conda-forge
dependencies:
  - nsight-compute=2025.3 # includes nsys
