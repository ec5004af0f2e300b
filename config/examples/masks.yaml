# Segmentation: images/train/0.jpg with masks/train/0.png. The patterns would also be found unasked.
source:
  path: example-data/masks
  patterns:
    image: "images/{split}/{name}.jpg"
    mask: "masks/{split}/{name}.png"
