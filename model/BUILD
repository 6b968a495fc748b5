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
    name = "checked_backend",
    deps = [
        ":backend",
        ":init",
        ":probe",
        "//common:errors",
        "//common:host_limits",
        "//common:random",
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
    name = "init",
    deps = [
        ":graph",
        "//common:floats",
        "//common:random",
    ],
)

unit(
    name = "loss",
    deps = [
        ":graph",
        ":scorer",
        "//common:totals",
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
    name = "scorer",
    deps = [
        "//common:host_device",
        "//common:portable_math",
    ],
)
