# feedrate: a dataset in, verified formats and a ranked report out. See README.md.
# The same as workflow/Snakefile. From here, Snakemake finds profiles/default in any folder.


include: "workflow/rules/main.smk"


rule all:
    input:
        rules.scan.output,
        rules.aggregate.output,
        plan.everything,
