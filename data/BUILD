load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = [
    "//:above_model",
    "//data:__subpackages__",
])

unit(
    name = "array",
    test_deps = [
        ":array_file",
        "//tests/support:arrays",
    ],
    deps = [
        ":array_header",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:range",
        "//common/base:sha256",
        "//common/numbers:layout",
        "//data/files:cache",
        "//data/files:mapped_file",
        "//data/files:progress",
    ],
)

unit(
    name = "array_header",
    deps = [
        "//common/base:errors",
        "//common/numbers:layout",
    ],
)

unit(
    name = "catalog",
    test_deps = ["//tests/support:arrays"],
    deps = [
        "//common/base:errors",
        "//common/base:files",
        "//common/base:sha256",
        "//data/files:cache",
        "//data/files:download",
        "//data/files:mapped_file",
        "//proto:job",
    ],
)

unit(
    name = "dataset",
    test_deps = [
        "//tests/support:arrays",
        "//tests/support:jobs",
    ],
    deps = [
        ":balance",
        ":catalog",
        ":examples",
        ":mixer",
        ":permutation",
        ":source_guard",
        "//common/base:errors",
        "//common/base:range",
        "//common/base:sha256",
        "//common/numbers:batch",
        "//job:data_rules",
        "//proto:job",
    ],
)

unit(
    name = "balance",
    deps = ["//common/numbers:random"],
)

unit(
    name = "mixer",
    test_deps = ["//tests/support:jobs"],
    deps = [
        ":augment",
        "//common/base:range",
        "//common/numbers:batch",
        "//common/numbers:portable_math",
        "//common/numbers:random",
        "//job:data_rules",
        "//proto:job",
    ],
)

unit(
    name = "permutation",
    deps = ["//common/numbers:random"],
)

library(
    name = "array_file",
    srcs = [
        "array_file.cc",
        "npz.cc",
    ],
    hdrs = [
        "array_file.h",
        "array_formats.h",
    ],
    deps = [
        ":array",
        ":array_header",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:sha256",
        "//data/files:cache",
        "//data/files:mapped_file",
        "//data/files:progress",
        "@deps//:zip",
    ],
)

unit(
    name = "source",
    deps = [
        ":array",
        "//data/table:id_array",
        "//proto:preprocessing",
    ],
)

unit(
    name = "source_guard",
    deps = [
        ":source",
        "//common/base:errors",
        "//common/base:sha256",
        "//common/numbers:floats",
        "//data/files:cache",
        "//data/files:digest",
    ],
)

unit(
    name = "conversion",
    deps = [
        ":source",
        "//common/base:errors",
        "//common/base:files",
        "//common/numbers:floats",
        "//data/files:cache",
    ],
)

unit(
    name = "cifar",
    deps = [
        ":conversion",
        ":source",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:sha256",
        "//data/files:cache",
        "//data/files:progress",
    ],
)

unit(
    name = "image_folder",
    deps = [
        ":conversion",
        ":source",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:host_limits",
        "//data/files:progress",
        "//data/image:image_file",
        "//data/image:picture",
    ],
)

unit(
    name = "augment",
    test_deps = ["//tests/support:jobs"],
    deps = [
        "//common/base:range",
        "//common/numbers:portable_math",
        "//common/numbers:random",
        "//data/image:picture",
        "//proto:job",
    ],
)

unit(
    name = "inputs",
    deps = [
        ":array",
        ":augment",
        "//common/base:errors",
        "//data/image:picture",
        "//job:data_rules",
        "//proto:job",
    ],
)

unit(
    name = "selection",
    deps = [
        ":permutation",
        "//common/base:errors",
    ],
)

unit(
    name = "sources",
    deps = [
        ":array_file",
        ":cifar",
        ":image_folder",
        ":source",
        "//common/base:errors",
        "//data/files:download",
        "//data/table:examples",
        "//data/tokens:token_file",
        "//proto:job",
    ],
)

unit(
    name = "examples",
    deps = [
        ":inputs",
        ":selection",
        ":source",
        ":sources",
        "//common/base:errors",
        "//common/base:range",
        "//common/numbers:batch",
        "//job:embedding_rules",
        "//proto:job",
    ],
)

unit(
    name = "queries",
    deps = [
        ":array_file",
        ":image_folder",
        ":inputs",
        "//common/base:errors",
        "//common/base:files",
        "//common/numbers:layout",
        "//data/files:cache",
        "//data/image:image_file",
        "//data/table:encoder",
        "//data/table:id_array",
        "//data/table:table_file",
        "//data/tokens:prompts",
        "//job:data_rules",
        "//job:preset_rules",
        "//proto:job",
        "//proto:preprocessing",
    ],
)

unit(
    name = "evaluation_set",
    deps = [
        ":array_file",
        ":catalog",
        ":dataset",
        ":examples",
        ":image_folder",
        ":queries",
        ":sources",
        "//common/base:errors",
        "//common/base:range",
        "//common/numbers:batch",
        "//data/files:cache",
        "//data/image:image_file",
        "//data/table",
        "//data/table:examples",
        "//data/tokens:token_file",
        "//job:data_rules",
        "//job:preset_rules",
        "//proto:job",
        "//proto:preprocessing",
    ],
)
