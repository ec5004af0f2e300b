# Where a job lists the source, the number of parts is known only after it.


def each_part(pattern, count=lambda: plan.convert.parts):
    def receipts(wildcards):
        if not plan.scan.is_listed:
            checkpoints.list_source.get()
        workflow.localrules(*needs.light_rules(plan))
        return [pattern.format(**wildcards, part=part) for part in range(count())]

    return receipts
