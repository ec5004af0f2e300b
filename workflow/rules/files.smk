# Snakemake deletes or restores the outputs of a job that fails. A dataset must stay as its last step
# left it, and trials are what a benchmark resumes from. So these files have rules of their own,
# which wait for the step that writes them.

for name, file in plan.datasets.items():

    rule:
        name:
            name
        input:
            *inputs_of(file),
        output:
            updated_in_place(file),
        log:
            plan.outdir.log(name),
        localrule: True
        conda:
            ENVIRONMENT
        resources:
            **needs.of(plan, "dataset"),
        params:
            job=plan.job("dataset", file.receipt),
            receipt=lambda _, output, name=name: plan.receipt(name, "last"),
        shell:
            "{params.job:q} {params.receipt:q} {log:q}"


for name, file in plan.trials.items():

    rule:
        name:
            name
        input:
            *inputs_of(file),
        output:
            updated_in_place(file),
        log:
            plan.outdir.log(name),
        localrule: True
        conda:
            ENVIRONMENT
        shell:
            "ls {output:q} > {log:q}"
