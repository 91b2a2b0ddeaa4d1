"""OpenCL: the emitter (strings only), the devices and the launcher. pyopencl loads lazily."""
