usage:
  mandatory-flags:
    desc: >-
      Run allkin from the top of a clone, or install it and use `allkin run`.
      It cannot be deployed as a module, as snakedeploy would.
    flags: ""
  software-stack-deployment:
    conda: true
  report: true
