"""The record model, the table of records, shards and the span index."""
