"""Placeholders for rules that Bazel's own BUILD files name and tally never builds."""

def _placeholder(name, **_kwargs):
    native.filegroup(name = name)

py_binary = _placeholder
py_test = _placeholder
