load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//cpu:__pkg__"])

unit(
    name = "product",
    deps = ["@deps//:highway"],
)

cc_library(
    name = "winograd_transforms",
    srcs = [
        "winograd_matrices.h",
        "winograd_transforms.cc",
    ],
    hdrs = ["winograd_transforms.h"],
    linkstatic = True,
    deps = [
        "//common/base:range",
        "@deps//:highway",
    ],
)

unit(
    name = "filters",
    deps = [":product"],
)
