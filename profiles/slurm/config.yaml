# Partitions, account and limits come from the `cluster` section of the workflow's config.
executor: slurm
jobs: 100
keep-going: true
rerun-incomplete: true
show-failed-logs: true
latency-wait: 60
# Without this, a cluster that keeps no accounts leaves Snakemake waiting for finished jobs.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
