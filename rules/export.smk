rule export:
    input:
        ANALYSIS.export_inputs,
    output:
        ledger=RESULTS / "{experiment}/.tracefold/export/{shard}.json",
    log:
        "logs/export/{experiment}/{shard}.log",
    conda:
        str(ROOT / "envs/nsys.yaml")
    threads: ANALYSIS.threads
    resources:
        **cpu_resources(CONFIG),
    params:
        python=PYTHON,
        job=ANALYSIS.export_job,
    message:
        "Exporting shard {wildcards.shard} of {wildcards.experiment}"
    shell:
        "{params.python:q} -m tracefold.workflow.export {params.job:q} {output.ledger:q} {threads}"
        " 2>&1 | tee {log:q}"
