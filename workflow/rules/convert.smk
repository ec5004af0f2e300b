# The data itself is no rule's output: Snakemake would delete it before a rerun, and a killed
# conversion could not keep its finished shards. The priority puts all conversions first, so that
# the timed jobs run close together.


wildcard_constraints:
    storage=r"[\w-]+",
    dataset=rf"({'|'.join(format_names())})(-[\w-]+)?",
    encoding=r"[\w-]+",
    token=r"[0-9a-f-]+",


rule recode:
    input:
        scan=plan.scanned,
        table=plan.output(outdir.TABLE),
    output:
        receipt=plan.recoding,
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
        "step recode {params.job:q} {output.receipt:q} {log:q} {threads}"


rule prepare:
    input:
        plan.recoded,
        scan=plan.scanned,
        table=plan.output(outdir.TABLE),
    output:
        receipt=plan.conversion("prepared"),
    log:
        plan.outdir.log("{storage}.{dataset}/{token}.prepare"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "prepare"),
    params:
        job=plan.job("convert"),
    shell:
        "step prepare {params.job:q} {output.receipt:q} {log:q}"


rule convert_part:
    input:
        plan.conversion("prepared"),
    output:
        receipt=plan.conversion("part{part}"),
    log:
        plan.outdir.log("{storage}.{dataset}/{token}.part{part}"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "convert"),
    params:
        job=plan.job("convert"),
    shell:
        "step convert {params.job:q} {output.receipt:q} {log:q}"


rule index:
    input:
        each_part(plan.conversion("part{part}")),
    output:
        receipt=plan.conversion("indexed"),
    log:
        plan.outdir.log("{storage}.{dataset}/{token}.index"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "index"),
    params:
        job=plan.job("convert"),
    shell:
        "step index {params.job:q} {output.receipt:q} {log:q}"


rule verify_part:
    input:
        plan.conversion("indexed"),
    output:
        receipt=plan.conversion("verified{part}"),
    log:
        plan.outdir.log("{storage}.{dataset}/{token}.verify{part}"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "verify_part"),
    params:
        job=plan.job("convert"),
    shell:
        "step verify_part {params.job:q} {output.receipt:q} {log:q}"


rule verify:
    input:
        plan.conversion("indexed"),
        each_part(plan.conversion("verified{part}"), lambda: plan.verified_parts),
    output:
        receipt=plan.conversion("done"),
    log:
        plan.outdir.log("{storage}.{dataset}/{token}.verify"),
    priority: 1
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "verify"),
    params:
        job=plan.job("convert"),
    shell:
        "step verify {params.job:q} {output.receipt:q} {log:q}"
