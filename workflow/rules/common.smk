def each_part(pattern, count=lambda: plan.convert.parts):
    """Where a job lists the source, the number of parts is known only after it."""

    def receipts(wildcards):
        if not plan.scan.is_listed:
            checkpoints.list_source.get()
        workflow.localrules(*map(plan.host.rule_name, needs.light_rules(plan)))
        return [pattern.format(**wildcards, part=part) for part in range(count())]

    return receipts


def other_names(*files):
    """Relative paths, for instance. They have the module's prefix already."""
    return [local(name) for name in plan.other_names(*files)]


def updated_in_place(file):
    return [update(name) for name in (str(file.path), *other_names(file.path))]


def rerun_without(receipt, path):
    """An input that adds no file. Snakemake takes a file for current though its receipt is new."""

    def force(wildcards):
        if not Path(receipt).exists():
            workflow.dag.forcefiles.add(str(path))
        return []

    return force


def inputs_of(file):
    """If its receipt is current, the date of the file itself tells whether later rules are."""

    def receipt(wildcards):
        return ancient(file.checked_receipt()) if file.is_current else file.checked_receipt()

    return [receipt, rerun_without(file.receipt, file.path)]
