"""The scan: from a source's entries to the table, in three steps that may be separate jobs.

1. `list_folder` or `list_records` lists the source into an `inventory` on disk.
2. `parts.check_part` reads, checks and hashes the payloads of one range of the shuffled order.
3. `parts.join_parts` writes the table and `skipped.csv`.
"""
