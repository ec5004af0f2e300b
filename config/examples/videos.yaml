# MP4, MKV, WebM and AVI in class folders. A sample is 8 frames, each 2 after the last.
source:
  path: example-data/videos
  seq_len: 8
  stride: 2
size: 112
