# Timed jobs take the whole `machine` resource, so nothing runs beside them.

for name in format_names():

    rule:
        name:
            f"bench_{name}"
        input:
            plan.scanned,
            plan.verified(name),
        output:
            receipt=plan.measured[name],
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
        plan.benchmarks,
    output:
        receipt=plan.final,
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
        plan.benchmarks,
        plan.finals,
    output:
        receipt=plan.diagnosis,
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
