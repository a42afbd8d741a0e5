# A smaller form of this has run on the real Megatron-LM. See README.md.
experiments:
  megatron:
    # Without torchrun and without --profile: tracefold starts the ranks, and nsys.
    command: >-
      python Megatron-LM/pretrain_gpt.py --tensor-model-parallel-size 2
      --pipeline-model-parallel-size 2 --num-layers 8 --hidden-size 4096 --num-attention-heads 32
      --seq-length 4096 --max-position-embeddings 4096 --bf16
      --micro-batch-size 1 --global-batch-size 16 --train-iters 1000 --lr 1e-4
      --eval-iters 0 --eval-interval 1000
      --mock-data --tokenizer-type NullTokenizer --vocab-size 32000
    inputs: [Megatron-LM/pretrain_gpt.py]
    world_sizes: [4, 8]
    environment: {CUDA_DEVICE_MAX_CONNECTIONS: 1}
    steps: {skip: 10, take: 3, kind: train}   # It warms up compiled functions before it trains.
