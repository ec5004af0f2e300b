# Names to type. `scan`, `bench_<format>`, `report` and `profile` are rules of their own.


rule convert:
    input:
        rules.scan.output,
        plan.convert.verified(*plan.formats),
        plan.finished(plan.formats),


for name in format_names():

    rule:
        name:
            f"convert_{name}"
        input:
            rules.scan.output,
            plan.convert.verified(name),
            plan.finished([name]),

    rule:
        name:
            name
        input:
            rules.scan.output,
            rules.aggregate.output,
            plan.everything,
