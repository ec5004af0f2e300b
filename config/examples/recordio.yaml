# MXNet RecordIO files. They need no .idx files.
source:
  path: example-data/recordio
