# For machines without root. From this folder: conda env create -f environment.yml
# conda-forge supplies what FFCV is built against, and pip the rest. docs/install.md has the steps.
name: sra-ffcv
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - cxx-compiler
  - pkg-config
  - libopencv=4
  - libjpeg-turbo
  - libgl
  - libglib
