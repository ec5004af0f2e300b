# Add --default-resources slurm_account=ACCOUNT slurm_partition=PARTITION. See docs/cluster.md.
executor: slurm
# The most jobs in the queue at once.
jobs: 64
# Each attempt asks for twice the memory and time, and goes on from where the last one stopped.
retries: 2
slurm-requeue: true
# squeue works with and without an accounting database. With it, feedrate's own check decides when
# a job has ended (pipeline/slurm_status.py), whatever the cluster's MinJobAge.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 7
slurm-jobname-prefix: feedrate
slurm-pass-command-as-script: true
# A network file system shows another node's new file late.
latency-wait: 90
# The few light steps that run on the login node.
local-cores: 2

# As in ../default, which --workflow-profile replaces.
keep-going: true
rerun-incomplete: true
nolock: true
rerun-triggers: mtime
scheduler: greedy
quiet: [rules, host, reason]
