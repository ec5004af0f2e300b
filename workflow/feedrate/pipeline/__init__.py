"""What the Snakefile and its jobs call: the outdir, the plan of a run, and each step."""
