# Every peer, beside loose files and the formats of ours that peers read. See docs/peers.md.
formats: [files, tar, tfrecord, memmap, ffcv, deeplake, lmdb, mds, litdata, parquet]
loaders: [torch, dali, feedrate, tfdata, spdl]
