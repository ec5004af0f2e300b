# `list_source` lists the source, `scan_part` checks its payloads, and `scan` writes the table.
# For a plain folder of images on this machine, `scan` does all three.


wildcard_constraints:
    part=r"\d+",


if plan.scan.listing:

    checkpoint list_source:
        output:
            receipt=plan.scan.listing,
        log:
            plan.outdir.log("list_source"),
        conda:
            ENVIRONMENT
        threads: plan.threads
        resources:
            **needs.of(plan, "list_source"),
        params:
            job=plan.job("list_source"),
        shell:
            "{params.job:q} {output.receipt:q} {log:q} {threads}"

    rule scan_part:
        input:
            plan.scan.listing,
        output:
            receipt=plan.scan.part_receipt,
        log:
            plan.outdir.log("scan/part{part}"),
        conda:
            ENVIRONMENT
        resources:
            **needs.of(plan, "scan_part"),
        params:
            job=plan.job("scan_part"),
        shell:
            "{params.job:q} {output.receipt:q} {log:q}"


rule scan:
    input:
        rerun_without(plan.scan.receipt, plan.output(outdir.TABLE)),
        plan.scan.listing or [],
        each_part(plan.scan.part_receipt, lambda: plan.scan.parts) if plan.scan.listing else [],
    output:
        receipt=plan.scan.receipt,
        table=plan.output(outdir.TABLE),
        skipped=plan.output(outdir.SKIPPED),
        other_names=other_names(outdir.TABLE, outdir.SKIPPED),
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
        "{params.job:q} {output.receipt:q} {log:q} {threads}"
