# TFRecord shards. Every feature is kept, and one of them is the label.
source:
  path: example-data/tfrecord
  label: image/class/label
