# The cross-compiler and the emulator with which ./dev test checks the arithmetic on Arm.
channels: [conda-forge]
dependencies:
  - gxx_impl_linux-aarch64=14
  - sysroot_linux-aarch64=2.28
  - qemu-execve-aarch64
