# Your own Dataset, two transforms before it is stored, and your own function as `train`.
source:
  path: example-data/python/squares.py:load
  transforms:
    - example-data/python/squares.py:without_every_sixth
    - example-data/python/squares.py:with_border
train_function: example-data/python/squares.py:augment
