# A CSV table whose ids name the files in a sub-folder, with text labels and a column of splits.
source:
  path: example-data/table/labels.csv
  label: breed
  split_column: subset
