load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//cpu:__subpackages__"])

cc_library(
    name = "vector",
    hdrs = ["targets.h"],
    textual_hdrs = ["vector-inl.h"],
    deps = ["@deps//:highway"],
)

unit(
    name = "channels",
    deps = [":vector"],
)

unit(
    name = "functions",
    deps = [":vector"],
)

unit(
    name = "isa",
    visibility = ["//:above_backends", "//cpu:__subpackages__"],
    deps = ["//common/base:errors", "@deps//:highway"],
)

unit(
    name = "max_pool",
    deps = [":vector", "//model:axis"],
)

unit(
    name = "transpose",
    deps = [":vector"],
)
