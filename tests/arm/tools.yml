# What `make test-arm` builds and runs with, on an x86-64 machine.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-aarch64=14
  - sysroot_linux-aarch64=2.34
  - qemu-execve-aarch64
