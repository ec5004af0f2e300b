# A flat folder of images with names such as cat.17.jpg.
source:
  path: example-data/folder
  label_pattern: '^([a-z]+)\.'
