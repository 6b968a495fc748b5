load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//cli:__subpackages__"])

unit(
    name = "next_token",
    deps = [
        "//cli:trained_model",
        "//common/base:errors",
        "//model:builder",
        "//model/passes:truncation",
    ],
)

unit(
    name = "sampler",
    deps = [
        "//common/numbers:portable_math",
        "//common/numbers:random",
    ],
)
