# Plans the run, and includes all rules but `all`.

import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

# In a checkout, the package need not be installed.
if (CHECKOUT := Path(str(workflow.current_basedir)).parent).joinpath("feedrate").is_dir():
    sys.path.insert(0, str(CHECKOUT))

from feedrate.formats import format_names
from feedrate.pipeline import hooks, host, outdir, resources as needs

# Defaults are in the package. A run that names no source continues the outdir's last run.
plan = hooks.start(config, workflow)

# Jobs get their settings from the plan. Passed on as text, these would go through a shell.
if not plan.host.is_module:
    workflow.config_settings.config_args = ()

workflow.register_resource("machine", needs.MACHINE)
ENVIRONMENT = str(host.HOME / "envs" / "feedrate.yaml")


include: "common.smk"
include: "scan.smk"
include: "convert.smk"
include: "bench.smk"
include: "report.smk"
include: "profile.smk"
include: "files.smk"
include: "targets.smk"


onsuccess:
    hooks.succeed(plan)
