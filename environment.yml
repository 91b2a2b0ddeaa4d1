# A CPU device on a Mac, on Arm, or wherever pip has no OpenCL runtime:
#   conda env create -f environment.yml && conda activate dualad && pip install .
name: dualad
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pip
  - pocl
  - pyopencl
