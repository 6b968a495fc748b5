workspace(name = "tally")

load("//tools/bazel:cuda.bzl", "cuda_repository")
load("//tools/bazel:prefix.bzl", "prefix_repository")

# Bazel would download these rule sets. tally uses only the native rules, so stand-ins serve.
[local_repository(
    name = name,
    path = "tools/bazel/" + name,
) for name in [
    "bazel_skylib",
    "rules_cc",
    "rules_python",
]]

prefix_repository(name = "deps")

cuda_repository(name = "cuda")
