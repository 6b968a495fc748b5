load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_model",
    "//data:__pkg__",
    "//server:__pkg__",
])

unit(
    name = "text",
    deps = [
        "//common:errors",
        "@deps//:iconv",
    ],
)

unit(
    name = "csv",
    deps = ["//common:errors"],
)

unit(
    name = "cell",
    deps = [":csv"],
)

unit(
    name = "table",
    deps = [
        ":cell",
        ":csv",
        ":text",
        "//common:errors",
        "//data:progress",
    ],
)

unit(
    name = "survey",
    deps = [
        ":cell",
        ":table",
        "//common:errors",
        "//proto:job",
    ],
)

unit(
    name = "encoder",
    deps = [
        ":cell",
        ":survey",
        ":table",
        "//common:errors",
        "//proto:preprocessing",
    ],
)

unit(
    name = "learn",
    deps = [
        ":cell",
        ":encoder",
        ":survey",
        ":table",
        "//common:errors",
        "//data:selection",
        "//proto:job",
    ],
)

unit(
    name = "examples",
    test_deps = [
        "//tests/support:arrays",
        "//tests/support:jobs",
    ],
    deps = [
        ":encoder",
        ":learn",
        "//common:errors",
        "//common:sha256",
        "//data:cache",
        "//data:conversion",
        "//data:source",
    ],
)
