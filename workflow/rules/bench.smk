# Timed jobs take the whole `machine` resource, so nothing runs beside them.

if plan.bench.tried:

    rule try_transform:
        input:
            scan=plan.scan.receipt,
            table=plan.output(outdir.TABLE),
        output:
            receipt=plan.bench.tried[0],
        log:
            plan.outdir.log("try_transform"),
        priority: 2
        conda:
            ENVIRONMENT
        resources:
            **needs.of(plan, "try_transform"),
        params:
            job=plan.job("try_transform"),
        shell:
            "step try_transform {params.job:q} {output.receipt:q} {log:q}"


for name in format_names():

    rule:
        name:
            f"bench_{name}"
        input:
            plan.scan.receipt,
            plan.bench.tried,
            plan.convert.verified(name),
        output:
            receipt=plan.bench.receipts[name],
        log:
            plan.outdir.log(f"bench_{name}"),
        conda:
            ENVIRONMENT
        threads: plan.threads
        resources:
            **needs.of(plan, "bench"),
        params:
            job=plan.job("bench", name),
        shell:
            "step bench {params.job:q} {output.receipt:q} {log:q}"


rule final:
    input:
        plan.bench.required,
    output:
        receipt=plan.bench.final,
    log:
        plan.outdir.log("final"),
    conda:
        ENVIRONMENT
    threads: plan.threads
    resources:
        **needs.of(plan, "final"),
    params:
        job=plan.job("final"),
    shell:
        "step final {params.job:q} {output.receipt:q} {log:q}"


rule diagnose:
    input:
        plan.bench.required,
        plan.bench.required_final,
    output:
        receipt=plan.bench.diagnosis,
    log:
        plan.outdir.log("diagnose"),
    conda:
        ENVIRONMENT
    threads: plan.threads
    resources:
        **needs.of(plan, "diagnose"),
    params:
        job=plan.job("diagnose"),
    shell:
        "step diagnose {params.job:q} {output.receipt:q} {log:q}"
