# For `snakemake --report`.
ATTACHED = [report(ancient(plan.output(outdir.SKIPPED)), category="Results")]
for name in [*plan.bench.reported, outdir.FINAL, outdir.DIAGNOSE]:
    trials = plan.output(outdir.trials_name(name))
    if plan.invocation.flag == "report" and Path(trials).exists():
        ATTACHED.append(report(ancient(trials), category="Trials", labels={"step": name}))


rule aggregate:
    input:
        rerun_without(plan.report_receipt("aggregate"), plan.output(outdir.SUMMARY)),
        plan.scan.receipt,
        plan.bench.required,
        plan.bench.required_final,
        plan.bench.required_diagnosis,
        plan.bench.required_write,
    output:
        receipt=plan.report_receipt("aggregate"),
        summary=report(plan.output(outdir.SUMMARY), category="Results"),
        recommendation=report(plan.output(outdir.RECOMMENDATION), category="Results"),
        loader=report(plan.output(outdir.LOADER), category="Results"),
        other_names=other_names(outdir.SUMMARY, outdir.RECOMMENDATION, outdir.LOADER),
    log:
        plan.outdir.log("aggregate"),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "aggregate"),
    params:
        job=plan.job("aggregate"),
    shell:
        "{params.job:q} {output.receipt:q} {log:q}"


rule report:
    input:
        rerun_without(plan.report_receipt("report"), plan.output(outdir.REPORT)),
        rules.aggregate.output,
        ATTACHED,
    output:
        receipt=plan.report_receipt("report"),
        page=report(plan.output(outdir.REPORT), category="Results"),
        markdown=report(plan.output(outdir.MARKDOWN), category="Results"),
        sheet=plan.output(outdir.CONTACT_SHEET),  # it holds samples, so no report packs it
        other_names=other_names(outdir.REPORT, outdir.MARKDOWN, outdir.CONTACT_SHEET),
    log:
        plan.outdir.log("report"),
    localrule: True
    conda:
        ENVIRONMENT
    resources:
        **needs.of(plan, "report"),
    params:
        job=plan.job("report"),
    shell:
        "{params.job:q} {output.receipt:q} {log:q}"
