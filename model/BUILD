load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = [
    "//:above_model",
    "//model:__subpackages__",
])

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
        ":totals",
        "//common/base:errors",
        "//common/numbers:bfloat16",
        "//common/numbers:random",
        "//model/passes:truncation",
    ],
)

unit(
    name = "call_spec",
    deps = [
        ":totals",
        "//model/passes:plan",
    ],
)

unit(
    name = "executor",
    deps = [
        ":backend",
        ":call_spec",
        ":totals",
        "//model/passes:plan",
    ],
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
    name = "recommenders",
    deps = [
        ":graph_builder",
        ":layers",
        "//job:embedding_rules",
        "//proto:job",
    ],
)

unit(
    name = "stored_embeddings",
    deps = [
        "//common/base:errors",
        "//common/numbers:batch",
        "//common/numbers:batch_rows",
        "//common/numbers:floats",
        "//common/numbers:layout",
        "//common/numbers:safetensors",
    ],
)

unit(
    name = "totals",
    deps = [
        ":graph",
        "//common/numbers:totals",
        "//model/ops:op",
        "//model/ops:scorer",
    ],
)

unit(
    name = "metrics",
    deps = [
        ":slice_summary",
        "//common/base:errors",
        "//common/base:range",
        "//common/numbers:batch",
        "//common/numbers:portable_math",
        "//job:metric_rules",
        "//job:preset_rules",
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
    name = "graph",
    deps = [
        "//common/base:errors",
        "//common/numbers:layout",
        "//model/ops:catalog",
        "//model/ops:node",
        "//proto:graph",
    ],
)

unit(
    name = "graph_builder",
    deps = [
        ":patterns",
        "//common/base:errors",
        "//model/ops:catalog",
        "//model/ops:node",
    ],
)

unit(
    name = "builder",
    test_deps = ["//tests/support:jobs"],
    deps = [
        ":graph",
        ":graph_builder",
        ":layers",
        ":patterns",
        ":recommenders",
        ":saved_model",
        ":transformers",
        "//common/base:errors",
        "//common/base:text",
        "//job:embedding_rules",
        "//job:optimizer_rules",
        "//job:preset_rules",
        "//proto:job",
    ],
)

unit(
    name = "layers",
    deps = [
        ":graph_builder",
        ":modules",
        "//model/ops:op",
    ],
)

unit(
    name = "saved_model",
    deps = [
        ":graph",
        ":graph_builder",
        "//job:model_file",
        "//job:preset_rules",
        "//model/ops:op",
    ],
)

unit(
    name = "transformers",
    deps = [
        ":graph_builder",
        "//proto:job",
    ],
)

unit(
    name = "onnx",
    deps = [
        ":graph",
        ":pretrained",
        "//common/base:json",
        "//model/ops:op",
        "//proto:job",
        "//proto:onnx",
        "//proto:preprocessing",
        "@deps//:json",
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
