"""The hand-written OpenCL C. It is installed as the package `dualad.opencl_kernels`."""
