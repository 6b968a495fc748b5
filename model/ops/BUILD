load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = [
    "//:above_model",
    "//model:__subpackages__",
])

# These are for a GPU's code too, and so need no library.
cc_library(
    name = "arithmetic",
    hdrs = [
        "activation.h",
        "attention_shape.h",
        "dropout.h",
        "function.h",
        "reduction.h",
        "scalars.h",
        "strided.h",
    ],
    deps = [
        "//common/base:host_device",
        "//common/numbers:portable_math",
        "//common/numbers:random",
    ],
)

unit(
    name = "axis",
    deps = ["//common/base:host_device"],
)

unit(
    name = "scorer",
    deps = [
        "//common/base:host_device",
        "//common/numbers:portable_math",
    ],
)

library(
    name = "catalog",
    srcs = ["catalog.cc"] + glob(["families/*.cc"]),
    hdrs = ["catalog.h"],
    deps = [
        ":mapping",
        ":op",
        ":settings",
    ],
)

unit(
    name = "mapping",
    deps = [":node"],
)

unit(
    name = "node",
    deps = [
        ":arithmetic",
        ":value_type",
        "//proto:graph",
    ],
)

unit(
    name = "onnx_writer",
    deps = [
        ":node",
        "//proto:onnx",
    ],
)

unit(
    name = "op",
    deps = [
        ":node",
        ":onnx_writer",
        ":reference_call",
        "//common/base:errors",
        "//common/base:text",
    ],
)

unit(
    name = "reference_call",
    deps = [
        ":node",
        ":tape",
        "//common/base:ids",
        "//common/numbers:batch",
    ],
)

unit(
    name = "settings",
    deps = [
        ":axis",
        ":node",
        ":scorer",
        "//common/base:errors",
    ],
)

unit(name = "tape")

unit(
    name = "value_type",
    deps = [
        ":arithmetic",
        "//common/numbers:layout",
    ],
)
