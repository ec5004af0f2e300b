# The jobs' environment under `--sdm conda`. Conda gives Python, and pip the locked libraries.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - botocore==1.45.8
      - google-crc32c==1.9.1
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - numcodecs==0.16.6
      - numpy==2.4.6
      - nvidia-dali-cuda120==2.4.0 ; (platform_machine == 'aarch64' or platform_machine == 'x86_64') and sys_platform == 'linux'
      - obstore==0.12.1
      - pandas==3.1.2
      - pillow==13.0.0
      - psutil==7.2.2
      - pyarrow==27.0.0
      - simplejpeg==1.9.0
      - tfrecord==1.14.6
      - tiledb==0.36.1
      - torch==2.13.0
      - webdataset==1.0.2
      - wids==0.1.11
      - xxhash==4.1.0
      - zarr==3.1.6
