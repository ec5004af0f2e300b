# Where the run lists the source itself as it starts, `scan` is the only job here.


wildcard_constraints:
    part=r"\d+",


if plan.listing:

    checkpoint list_source:
        output:
            receipt=plan.listing,
        log:
            plan.outdir.log("list_source"),
        conda:
            ENVIRONMENT
        threads: plan.threads
        resources:
            **needs.of(plan, "list_source"),
        params:
            job=plan.job("scan"),
        shell:
            "step list_source {params.job:q} {output.receipt:q} {log:q} {threads}"

    rule scan_part:
        input:
            plan.listing,
        output:
            receipt=plan.scanning("part{part}"),
        log:
            plan.outdir.log("scan/part{part}"),
        conda:
            ENVIRONMENT
        resources:
            **needs.of(plan, "scan_part"),
        params:
            job=plan.job("scan"),
        shell:
            "step scan_part {params.job:q} {output.receipt:q} {log:q}"


rule scan:
    input:
        plan.listing or [],
        each_part(plan.scanning("part{part}"), lambda: plan.scan_parts) if plan.listing else [],
    output:
        receipt=plan.scanned,
        table=plan.output(outdir.TABLE),
        skipped=plan.output(outdir.SKIPPED),
    log:
        plan.outdir.log("scan"),
    conda:
        ENVIRONMENT
    threads: plan.threads
    resources:
        **needs.of(plan, "scan"),
    params:
        job=plan.job("scan"),
    shell:
        "step scan {params.job:q} {output.receipt:q} {log:q} {threads}"
