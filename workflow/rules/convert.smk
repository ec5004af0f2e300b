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
        "step recode {params.job:q} {output.receipt:q} {log:q} {threads}"


rule prepare:
    input:
        plan.convert.recoded,
        plan.bench.tried_before,
        scan=plan.scan.receipt,
        table=plan.output(outdir.TABLE),
    output:
        receipt=plan.convert.pattern("prepared"),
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
        plan.convert.pattern("prepared"),
    output:
        receipt=plan.convert.pattern("part{part}"),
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
        each_part(plan.convert.pattern("part{part}")),
    output:
        receipt=plan.convert.pattern("indexed"),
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
        plan.convert.pattern("indexed"),
    output:
        receipt=plan.convert.pattern("verified{part}"),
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
        plan.convert.pattern("indexed"),
        each_part(plan.convert.pattern("verified{part}"), lambda: plan.convert.verify_parts),
    output:
        receipt=plan.convert.pattern("done"),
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
