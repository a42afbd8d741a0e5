from tracefold.workflow.overview import Overview

OVERVIEW = Overview(CONFIG, ANALYSIS.experiments, workflow)


rule overview:
    input:
        list(TARGETS),
    output:
        marker=touch(OVERVIEW.marker),
        page=RESULTS / "index.html",
    log:
        "logs/overview.log",
    localrule: True
    conda:
        str(ROOT / "envs/nsys.yaml")
    params:
        python=PYTHON,
        job=lambda wildcards: OVERVIEW.job.as_json(),
    message:
        "Writing the top page"
    shell:
        "{params.python:q} -m tracefold.workflow.overview {params.job:q} 2>&1 | tee {log:q}"


TARGETS += rules.overview.output
