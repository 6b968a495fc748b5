load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = ["//cpu:__subpackages__"])

unit(
    name = "depthwise",
    deps = [
        ":product",
        "//cpu/vectors:vector",
    ],
)

unit(
    name = "filters",
    deps = [
        ":product",
        "//cpu/vectors:transpose",
    ],
)

unit(
    name = "matrices",
    deps = [
        ":product",
        "//common/base:range",
        "//cpu/vectors:transpose",
    ],
)

unit(
    name = "panels",
    deps = [
        ":product",
        "//cpu/vectors:vector",
    ],
)

unit(
    name = "product",
    test_deps = [
        ":panels",
        "//common/numbers:bfloat16",
        "//common/numbers:random",
    ],
    visibility = [
        "//bench:__pkg__",
        "//cpu:__subpackages__",
    ],
    deps = [
        "//common/base:range",
        "//cpu/vectors:isa",
        "//cpu/vectors:vector",
    ],
)

library(
    name = "winograd_transforms",
    srcs = [
        "winograd_matrices.h",
        "winograd_transforms.cc",
    ],
    hdrs = ["winograd_transforms.h"],
    deps = [
        "//common/base:range",
        "//cpu/vectors:vector",
    ],
)

unit(
    name = "narrow_products",
    deps = [
        ":product",
        ":winograd_transforms",
        "//cpu/vectors:vector",
    ],
)
