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
            "{params.job:q} {output.receipt:q} {log:q}"


# Formats that are timed together have one job. Their own rules, and those of formats that have
# been timed, only ask for the receipt.
ALONE = [name for name in plan.bench.due if name not in plan.bench.together]
TIMED_JOBS = {f"bench_{name}": [name] for name in ALONE}
if plan.bench.together:
    TIMED_JOBS["bench"] = plan.bench.together

for name, formats in TIMED_JOBS.items():

    rule:
        name:
            name
        input:
            plan.scan.receipt,
            plan.bench.tried,
            plan.convert.verified(*formats),
        output:
            receipt=plan.bench.joint if name == "bench" else plan.bench.receipts[formats[0]],
            each=[plan.bench.receipts[format] for format in formats if name == "bench"],
        log:
            plan.outdir.log(name),
        conda:
            ENVIRONMENT
        threads: plan.threads
        resources:
            **needs.of(plan, "bench"),
        params:
            job=plan.job("bench", *formats),
        shell:
            "{params.job:q} {output.receipt:q} {log:q}"


for name in sorted({*format_names()} - {*ALONE}):

    rule:
        name:
            f"bench_{name}"
        input:
            plan.bench.receipts[name],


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
        "{params.job:q} {output.receipt:q} {log:q}"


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
        "{params.job:q} {output.receipt:q} {log:q}"


rule write:
    input:
        plan.scan.receipt,
        plan.output(outdir.TABLE),
    output:
        receipt=plan.bench.write,
    log:
        plan.outdir.log("write"),
    conda:
        ENVIRONMENT
    threads: plan.threads
    resources:
        **needs.of(plan, "write"),
    params:
        job=plan.job("write"),
    shell:
        "{params.job:q} {output.receipt:q} {log:q}"
