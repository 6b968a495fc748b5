"""A placeholder for a rule that Bazel's own BUILD files name and tally never builds."""

def bzl_library(name, **_kwargs):
    native.filegroup(name = name)
