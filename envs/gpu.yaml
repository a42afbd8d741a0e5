# For GPU jobs under `--sdm conda`. An experiment names its own with `conda_env`.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - nsight-compute=2025.3 # includes nsys
  - elfutils # without its libdw, that nsys writes no report
  - c-compiler # Triton builds its launchers with one
  - pip
  # PyPI's torch has CUDA and Triton even when a login node with no GPU installs it.
  - pip:
      - numpy
      - torch>=2.6,<3
      - transformers>=5,<6
