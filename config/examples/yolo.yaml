# YOLO's boxes: images/train/0.jpg with labels/train/0.txt, and the classes in data.yaml.
source:
  path: example-data/yolo
