# feedrate: a dataset in, verified formats and a ranked report out. See README.md.

import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

# In a checkout, the package need not be installed.
if Path(workflow.basedir, "workflow", "feedrate").is_dir():
    sys.path.insert(0, str(Path(workflow.basedir, "workflow")))

from feedrate.formats import format_names
from feedrate.pipeline import hooks, outdir, resources as needs

# Defaults are in the package. A run that names no source continues the outdir's last run.
plan = hooks.start(config, Path(workflow.basedir), in_a_job=not workflow.is_main_process)

# Jobs get their settings from the plan. Passed on as text, these would go through a shell.
if str(workflow.main_snakefile) == str(workflow.snakefile):  # else another workflow needs them
    workflow.config_settings.config_args = ()

workflow.register_resource("machine", needs.MACHINE)
shell.prefix(hooks.shell_prefix(workflow.deployment_settings.deployment_method))
ENVIRONMENT = str(Path(workflow.basedir, "envs", "feedrate.yaml"))


include: "workflow/rules/parts.smk"
include: "workflow/rules/scan.smk"
include: "workflow/rules/convert.smk"
include: "workflow/rules/bench.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/profile.smk"
include: "workflow/rules/targets.smk"


rule all:
    default_target: True
    input:
        rules.scan.output,
        rules.aggregate.output,
        plan.everything,


onstart:
    hooks.begin(plan)


onsuccess:
    hooks.succeed(plan)
