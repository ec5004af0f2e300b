# Hugging Face's Parquet shards: the images are in a column, and the files' names give the splits.
source:
  path: example-data/parquet
