# The shards are no rule's outputs: Snakemake would delete them before a rerun, and a killed
# conversion could not keep those that it had finished. The priority puts all conversions first, so that
# the timed jobs run close together.


BEFORE_CONVERTING = [
    *plan.convert.recoded,
    *plan.bench.tried_before,
    plan.scan.receipt,
    plan.output(outdir.TABLE),
]
AFTER_CONVERTING = [
    plan.convert.stage("indexed"),
    each_part(plan.convert.stage("verified{part}"), lambda: plan.convert.verify_parts),
]


wildcard_constraints:
    encoding=r"[\w-]+",
    token=r"[0-9a-f-]+",


rule recode:
    input:
        scan=plan.scan.receipt,
        table=plan.output(outdir.TABLE),
    output:
        receipt=plan.convert.recode_pattern,
    log:
        plan.outdir.log("recode_{encoding}/{token}"),
    priority: 1
    conda:
        ENVIRONMENT
    threads: plan.threads
    resources:
        **needs.of(plan, "recode"),
    params:
        job=plan.job("recode"),
    shell:
        "{params.job:q} {output.receipt:q} {log:q} {threads}"


rule prepare:
    input:
        BEFORE_CONVERTING,
    output:
        receipt=plan.convert.stage("prepared"),
    log:
        plan.outdir.log("convert/prepare"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "prepare"),
    params:
        job=plan.job("prepare"),
    shell:
        "{params.job:q} {output.receipt:q} {log:q}"


rule convert_part:
    input:
        plan.convert.stage("prepared"),
    output:
        receipt=plan.convert.stage("part{part}"),
    log:
        plan.outdir.log("convert/part{part}"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "convert"),
    params:
        job=plan.job("convert"),
    shell:
        "{params.job:q} {output.receipt:q} {log:q}"


rule index:
    input:
        each_part(plan.convert.stage("part{part}")),
    output:
        receipt=plan.convert.stage("indexed"),
    log:
        plan.outdir.log("convert/index"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "index"),
    params:
        job=plan.job("index"),
    shell:
        "{params.job:q} {output.receipt:q} {log:q}"


rule verify_part:
    input:
        plan.convert.stage("indexed"),
    output:
        receipt=plan.convert.stage("verified{part}"),
    log:
        plan.outdir.log("convert/verify{part}"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "verify_part"),
    params:
        job=plan.job("verify_part"),
    shell:
        "{params.job:q} {output.receipt:q} {log:q}"


# For a small source, this job takes all the steps above too.
rule verify:
    input:
        *(BEFORE_CONVERTING if plan.convert.in_one_job else AFTER_CONVERTING),
    output:
        receipt=plan.convert.stage("done"),
        copies=plan.convert.pending_receipts,
    log:
        plan.outdir.log("convert/verify"),
    priority: 1
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "verify"),
    params:
        job=plan.job("convert_all" if plan.convert.in_one_job else "verify"),
    shell:
        "{params.job:q} {output.receipt:q} {log:q}"
