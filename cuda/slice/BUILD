load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//cuda:__subpackages__",
    "//tests/gpu:__subpackages__",
])

unit(
    name = "engine",
    deps = [
        ":slice_plan",
        "//common/base:errors",
        "//cuda/memory:model_memory",
        "//model:backend",
        "//model:loss",
    ],
)

unit(
    name = "lane_resources",
    deps = [
        "//cuda:stream",
        "//cuda/products:cublas",
        "//cuda/products:cudnn",
        "//cuda/products:product",
    ],
)

unit(
    name = "lane_tensors",
    deps = [
        ":lane_resources",
        "//common/base:range",
        "//common/numbers:floats",
        "//common/numbers:layout",
        "//common/protocol:narrow",
    ],
)

cc_library(
    name = "operators",
    srcs = [
        "elementwise.cc",
        "norms.cc",
        "products.cc",
        "spatial.cc",
    ],
    hdrs = ["operators.h"],
    linkstatic = True,
    deps = [
        ":lane_resources",
        ":lane_tensors",
        "//model:backend",
        "//model:graph",
    ],
)

unit(
    name = "slice_plan",
    deps = [
        ":operators",
        "//model:bands",
        "//model:dataflow",
        "//model:fusion",
        "//model:loss",
    ],
)
