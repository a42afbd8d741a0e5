rule analyze:
    input:
        ANALYSIS.analyze_inputs,
    output:
        ledger=RESULTS / "{experiment}/.tracefold/analyze/{shard}.json",
    log:
        "logs/analyze/{experiment}/{shard}.log",
    conda:
        str(ROOT / "envs/nsys.yaml")
    threads: ANALYSIS.threads
    resources:
        **cpu_resources(CONFIG),
    params:
        python=PYTHON,
        job=ANALYSIS.analyze_job,
    message:
        "Analysing shard {wildcards.shard} of {wildcards.experiment}"
    shell:
        "{params.python:q} -m tracefold.workflow.analyze {params.job:q} {output.ledger:q} {threads}"
        " 2>&1 | tee {log:q}"
