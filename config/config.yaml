# Every key, with its default. README.md beside this file describes them.
# Uncomment a line to set it for every run from this checkout. If no source is named, here or on
# the command line, a key that is not given comes from the outdir's last run.

# source: {kind: demo}
# outdir: results
# storage: {}
# cassandra: null
# formats: [files, tar, tfrecord, recordio, zarr, tiledb]
# loaders: [torch, dali, feedrate]
# workloads: [raw, train]
# size: null
# transform: null
# eval_transform: null
# baseline: null
# train_function: null
# eval_function: null
# device: cpu
# preset: null
# batch_size: 128
# world_size: null
# nodes: 1
# cache: auto
# memory: null
# access: [shuffled]
# sweep: {}
# variants: {}
# limit: null
# on_bad_sample: skip
# max_bad_percent: 1
# shard_size: auto
# seed: 0
# target_rate: null
# diagnose: true
# profile: {}
# timeout: 300
# disk_check: true
# overwrite: false
