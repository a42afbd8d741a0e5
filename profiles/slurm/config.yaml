# Partitions, account and limits come from the `cluster` section of the workflow's config.
__use_yte__: true
__definitions__:
  - import subprocess
  - keeps_accounts = "accounting_storage/slurmdbd" in subprocess.getoutput("scontrol show config")
executor: slurm
jobs: 100
keep-going: true
rerun-incomplete: true
show-failed-logs: true
latency-wait: 60
# Without accounts, sacct never sees a job end. squeue does, but forgets it after a few minutes.
slurm-status-command: ?"sacct" if keeps_accounts else "squeue"
slurm-init-seconds-before-status-checks: 10
