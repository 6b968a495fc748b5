load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//cli:__subpackages__"])

unit(
    name = "scores_view",
    deps = [
        ":columns",
        "//common/base:json",
        "//common/base:text",
        "//proto:preprocessing",
        "//proto:status",
        "@deps//:json",
    ],
)

unit(
    name = "status_view",
    deps = [
        ":columns",
        "//common/base:text",
        "//proto:status",
        "//server/results:evaluation",
        "//server/results:ranking",
    ],
)

unit(
    name = "columns",
    deps = ["//common/base:text"],
)
