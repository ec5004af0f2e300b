rule scan:
    output:
        receipt=plan.scanned,
        table=plan.output(outdir.TABLE),
        skipped=plan.output(outdir.SKIPPED),
    log:
        plan.outdir.log("scan"),
    conda:
        ENVIRONMENT
    threads: plan.cores
    resources:
        machine=MACHINE,
    params:
        job=plan.job("scan"),
    shell:
        "step scan {params.job:q} {output.receipt:q} {log:q} {threads}"
