channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch-cpu
  - ipykernel>=7.1
  - jupyterlab>=4.4
  - pip
