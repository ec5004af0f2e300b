# A profiled run is slowed by its profilers, so it writes no trial and enters no ranking.


rule profile:
    input:
        rules.aggregate.output,
        plan.everything,
    output:
        receipt=plan.bench.profile,
    log:
        plan.outdir.log("profile"),
    conda:
        ENVIRONMENT
    threads: plan.threads
    resources:
        **needs.of(plan, "profile"),
    params:
        job=plan.job("profile"),
    shell:
        "{params.job:q} {output.receipt:q} {log:q}"
