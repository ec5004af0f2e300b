# WebDataset shards. The names of the files give the splits, and the member .cls the label.
source:
  path: example-data/tar
  files: "{train,val}-*.tar"
  label: cls
