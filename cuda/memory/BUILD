load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//cuda:__subpackages__",
    "//tests/gpu:__subpackages__",
])

unit(
    name = "device_batch",
    deps = [
        "//common/numbers:batch",
        "//cuda:stream",
        "//model:graph",
    ],
)

unit(
    name = "gpu_group",
    deps = [
        "//common/numbers:floats",
        "//cuda:exchange",
        "//cuda:stream",
    ],
)

unit(
    name = "model_memory",
    deps = [
        ":device_batch",
        ":gpu_group",
        "//common/base:errors",
        "//cuda:pool",
        "//model:backend",
    ],
)

unit(
    name = "shard_memory",
    deps = [
        ":gpu_group",
        "//common/base:errors",
        "//cuda:pool",
        "//server/optimizer:whole_rules",
        "//server/shard:shard_memory",
    ],
)
