# Tiled TIFFs in images/ and masks/. A sample is a patch of both. One more copy is compressed.
source:
  path: example-data/patches
  window: [64, 64]
variants:
  small: {formats: zarr, chunks: [64, 64], compression: zstd}
