# An xarray store. A sample is four hours of every variable, and one starts at each hour.
source:
  path: example-data/weather
  window: {time: 4}
  stride: {time: 1}
