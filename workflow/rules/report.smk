rule aggregate:
    input:
        plan.scanned,
        plan.benchmarks,
        plan.finals,
        plan.diagnoses,
    output:
        receipt=plan.reporting("aggregate"),
        summary=plan.output(outdir.SUMMARY),
        recommendation=plan.output(outdir.RECOMMENDATION),
        loader=plan.output(outdir.LOADER),
    log:
        plan.outdir.log("aggregate"),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "aggregate"),
    params:
        job=plan.job("report"),
    shell:
        "step aggregate {params.job:q} {output.receipt:q} {log:q}"


rule report:
    input:
        rules.aggregate.output,
    output:
        receipt=plan.reporting("report"),
        page=plan.output(outdir.REPORT),
    log:
        plan.outdir.log("report"),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "report"),
    params:
        job=plan.job("report"),
    shell:
        "step report {params.job:q} {output.receipt:q} {log:q}"
