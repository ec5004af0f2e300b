"""For each stage of a run: which receipts Snakemake should want, and what its jobs are told.

A step ends by writing a receipt, whose name holds a *token*: a fingerprint of all that the step
depends on, the tokens before it included. A change therefore asks for files that do not exist yet,
and Snakemake needs no memory of its own. To redo a step whose inputs are the same (its data was
deleted, or a cell failed), we give it a new token.
"""
