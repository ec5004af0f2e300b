# The data itself is no rule's output: Snakemake would delete it before a rerun, and a killed
# conversion could not keep its finished shards. The priority puts all conversions first, so that
# the timed jobs run close together.


wildcard_constraints:
    storage=r"[\w-]+",
    format="|".join(FORMATS),
    token=r"[0-9a-f-]+",
    part=r"\d+",


rule prepare:
    input:
        scan=plan.scanned,
        table=plan.output(outdir.TABLE),
    output:
        receipt=plan.conversion("prepared"),
    log:
        plan.outdir.log("{storage}.{format}/{token}.prepare"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        machine=plan.one_core,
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
        plan.outdir.log("{storage}.{format}/{token}.part{part}"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        machine=plan.one_core,
    params:
        job=plan.job("convert"),
    shell:
        "step convert {params.job:q} {output.receipt:q} {log:q}"


rule index:
    input:
        [plan.conversion(f"part{part}") for part in range(plan.parts)],
    output:
        receipt=plan.conversion("indexed"),
    log:
        plan.outdir.log("{storage}.{format}/{token}.index"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        machine=plan.one_core,
    params:
        job=plan.job("convert"),
    shell:
        "step index {params.job:q} {output.receipt:q} {log:q}"


rule verify:
    input:
        plan.conversion("indexed"),
    output:
        receipt=plan.conversion("done"),
    log:
        plan.outdir.log("{storage}.{format}/{token}.verify"),
    priority: 1
    conda:
        ENVIRONMENT
    resources:
        machine=plan.one_core,
    params:
        job=plan.job("convert"),
    shell:
        "step verify {params.job:q} {output.receipt:q} {log:q}"
