# From the checkout's root:  snakemake --cores 4 --configfile examples/huggingface/config.yaml
# For another model, name its config.json or its name on the Hub in place of model.json.
experiments:
  huggingface:
    command: python examples/huggingface/profile_model.py examples/huggingface/model.json
    inputs: [examples/huggingface/profile_model.py, examples/huggingface/model.json]
    nsys: {capture_range: cudaProfilerApi}
