# COCO detection: annotations/instances_*.json beside train2017/ and val2017/.
source:
  path: example-data/coco
