# train.bin and val.bin with no header. A sample is 1,024 tokens and the one that follows them.
source:
  path: example-data/tokens
  dtype: uint16
  window: 1025
  stride: 1024
