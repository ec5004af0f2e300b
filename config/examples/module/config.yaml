# Each section is the config of one feedrate module. The other keys are this workflow's own.
training:
  source: photos/training
  formats: tar
testing:
  source: photos/testing
  formats: tar
epochs: 2
