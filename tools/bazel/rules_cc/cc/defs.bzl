"""Forwards the names that Bazel's toolchain files load to the native rules."""

cc_binary = native.cc_binary

cc_library = native.cc_library

cc_toolchain = native.cc_toolchain

cc_toolchain_suite = native.cc_toolchain_suite
