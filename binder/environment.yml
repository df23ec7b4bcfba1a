# Every direct dependency, at the version that `python3 dev.py binder` was run with.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch-cpu=2.13.0
  # Binder's base image has 7.0.1, which raises LookupError when a thread updates a widget.
  - ipykernel=7.4.0
  # That of the base image, which also holds a Notebook 7.4 that needs it.
  - jupyterlab=4.4.9
  - anywidget=0.11.0
  - cloudpickle=3.1.2
  - dask-core=2026.8.0
  - distributed=2026.8.0
  - hatchling=1.32.4
  - imagecodecs=2026.3.6
  - ipywidgets=8.1.9
  - lazy-loader=0.6
  - matplotlib-base=3.11.2
  - numba=0.68.0
  - numpy=2.4.6
  - pandas=3.0.6
  - pillow=12.3.0
  - platformdirs=4.13.0
  - psutil=7.2.2
  - pycocotools=2.0.11
  - pyyaml=6.0.3
  - safetensors=0.8.0
  - scikit-learn=1.9.1
  - scipy=1.17.1
  - tifffile=2026.3.3
  - tqdm=4.70.1
  - pip
