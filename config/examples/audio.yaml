# WAV and FLAC files in class folders, trained on as half a second at 16 kHz.
source:
  path: example-data/audio
  sample_rate: 16000
  seconds: 0.5
