# TartanAir v2 trajectories, read as windows of 2 x 2 frames without their segmentation.
source:
  path: example-data/clips
  modalities: [image, depth, flow]
  num_seq: 2
  seq_len: 2
