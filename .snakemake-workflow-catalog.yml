usage:
  mandatory-flags:
    desc: Set `source` in `config/config.yaml`, and install the package with `pip install` first.
    flags: ""
  software-stack-deployment:
    conda: true
    singularity: false
    singularity+conda: false
  report: true
