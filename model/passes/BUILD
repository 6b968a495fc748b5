load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_model",
    "//model:__subpackages__",
])

unit(
    name = "backward",
    deps = [
        ":bands",
        ":program",
        "//model:graph",
        "//model/ops:catalog",
    ],
)

unit(
    name = "bands",
    test_deps = [
        ":fusion",
        "//model:builder",
        "//tests/support:jobs",
    ],
    deps = [
        "//common/base:range",
        "//model:graph",
    ],
)

unit(
    name = "buffers",
    deps = [
        ":program",
        "//model/ops:catalog",
    ],
)

unit(
    name = "fusion",
    test_deps = [
        "//model:builder",
        "//tests/support:jobs",
    ],
    deps = [
        "//model:graph",
        "//model/ops:op",
    ],
)

unit(
    name = "plan",
    test_deps = [
        "//model:builder",
        "//tests/support:jobs",
    ],
    deps = [
        ":backward",
        ":bands",
        ":buffers",
        ":fusion",
        ":program",
        ":recomputation",
        "//model:backend",
    ],
)

unit(
    name = "program",
    deps = ["//model:graph"],
)

unit(
    name = "recomputation",
    deps = [
        "//common/base:range",
        "//model:graph",
    ],
)

unit(
    name = "truncation",
    deps = ["//model:graph"],
)
