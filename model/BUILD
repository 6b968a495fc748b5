load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = ["//:above_model"])

unit(
    name = "backend",
    deps = [
        ":graph",
        "//common/base:ids",
        "//common/numbers:batch",
        "//common/numbers:floats",
        "//common/numbers:totals",
    ],
)

unit(
    name = "checked_backend",
    deps = [
        ":backend",
        ":init",
        ":probe",
        "//common/base:errors",
        "//common/numbers:bfloat16",
        "//common/numbers:random",
    ],
)

unit(
    name = "dataflow",
    test_deps = [
        ":builder",
        "//tests/support:jobs",
    ],
    deps = [":graph"],
)

unit(
    name = "fusion",
    test_deps = [
        ":builder",
        "//tests/support:jobs",
    ],
    deps = [":graph"],
)

unit(
    name = "init",
    deps = [
        ":graph",
        "//common/numbers:floats",
        "//common/numbers:portable_math",
        "//common/numbers:random",
    ],
)

unit(
    name = "loss",
    deps = [
        ":graph",
        ":scorer",
        "//common/numbers:totals",
    ],
)

unit(
    name = "metrics",
    deps = [
        ":slice_summary",
        "//common/base:errors",
        "//common/base:range",
        "//common/numbers:batch",
        "//job:metric_rules",
        "//proto:job",
        "//proto:preprocessing",
        "//proto:status",
    ],
)

unit(
    name = "slice_summary",
    deps = [
        "//common/base:range",
        "//common/numbers:batch",
        "//common/numbers:portable_math",
        "//proto:job",
    ],
)

unit(
    name = "probe",
    deps = [
        ":graph",
        "//common/numbers:batch",
        "//common/numbers:random",
    ],
)

unit(
    name = "scorer",
    deps = [
        "//common/base:host_device",
        "//common/numbers:portable_math",
    ],
)

unit(
    name = "axis",
    deps = ["//common/base:host_device"],
)

unit(
    name = "graph",
    deps = [
        ":axis",
        "//common/base:ids",
        "//common/numbers:layout",
        "//common/numbers:random",
        "//proto:job",
    ],
)

unit(
    name = "builder",
    test_deps = ["//tests/support:jobs"],
    deps = [
        ":graph",
        ":modules",
        ":patterns",
        "//common/base:errors",
        "//common/base:text",
        "//job:optimizer_rules",
        "//proto:job",
    ],
)

unit(
    name = "patterns",
    deps = [
        "//common/base:errors",
        "@deps//:protobuf",
    ],
)

unit(
    name = "pretrained",
    test_deps = [
        ":builder",
        "//tests/support:arrays",
        "//tests/support:jobs",
    ],
    deps = [
        ":graph",
        ":init",
        "//common/base:errors",
        "//common/base:text",
        "//common/numbers:floats",
        "//common/numbers:safetensors",
    ],
)

library(
    name = "modules",
    srcs = [
        "modules.cc",
        "presets.cc",
    ],
    hdrs = [
        "modules.h",
        "presets.h",
    ],
    deps = [
        "//job:model_rules",
        "//job:yaml_proto",
        "//proto:job",
    ],
)

unit(
    name = "bands",
    test_deps = [
        ":builder",
        ":fusion",
        "//tests/support:jobs",
    ],
    deps = [
        ":graph",
        "//common/base:range",
    ],
)
