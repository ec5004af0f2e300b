# Frames named by an annotation JSON, some of them inside a zip archive.
source:
  path: example-data/clips_json/train_ann.json
  modalities: [image_left, depth_left, flow_flow]
  seq_len: 3
  jitter: frame
