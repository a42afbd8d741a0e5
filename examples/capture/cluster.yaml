# A training job in a container, on up to eight nodes. Put in your own site's names.
cluster:
  partition: gpu
  analysis_partition: cpu
  account: my-project
  time: 30m

experiments:
  train:
    command: python train.py --micro-batch {batch} --steps 20
    inputs: [train.py, src/]
    world_sizes: [8, 16, 64]
    grid: {batch: [1, 4]}
    prefix: apptainer exec --nv pytorch.sif
    environment: {NCCL_DEBUG: WARN, HF_HOME: $SCRATCH/huggingface}
    ranks: [0, 1, 7, 8, 63]
    scaling: weak
