channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
