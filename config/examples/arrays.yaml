# An .npz file with x_train, y_train, x_test and y_test. A memory map joins the ranking.
source:
  path: example-data/arrays/pictures.npz
  label: y
