load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_model"])

unit(
    name = "backend",
    deps = [
        ":graph",
        "//common:batch",
        "//common:floats",
        "//common:ids",
        "//common:totals",
    ],
)

unit(
    name = "dataflow",
    test_deps = ["//tests/support:jobs"],
    deps = [":graph"],
)

unit(
    name = "graph",
    test_deps = ["//tests/support:jobs"],
    deps = [
        "//common:errors",
        "//common:layout",
        "//common:random",
        "//proto:job",
    ],
)

unit(
    name = "probe",
    deps = [
        ":graph",
        "//common:batch",
        "//common:random",
    ],
)

unit(
    name = "init",
    deps = [
        ":graph",
        "//common:floats",
        "//common:random",
    ],
)
