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

unit(
    name = "slice_plan",
    deps = [
        "//cuda/ops",
        "//model:executor",
    ],
)
