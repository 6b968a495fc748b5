load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//data:__subpackages__"])

unit(
    name = "prompts",
    deps = [
        ":token_file",
        "//common/base:errors",
    ],
)

unit(
    name = "token_file",
    test_deps = ["//tests/support:arrays"],
    deps = [
        "//common/base:errors",
        "//data:array",
        "//data:array_file",
        "//data:source",
        "//data/files:cache",
        "//data/table:text",
    ],
)
