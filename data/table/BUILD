load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = [
    "//:above_model",
    "//data:__subpackages__",
])

unit(
    name = "id_array",
    deps = [
        "//common/numbers:id_lists",
        "//data:array",
    ],
)

unit(
    name = "ids",
    deps = [
        ":cell",
        "//common/base:errors",
        "//common/base:text",
        "//common/numbers:embedding_table",
    ],
)

unit(
    name = "text",
    deps = [
        "//common/base:errors",
        "@deps//:icu",
        "@deps//:protobuf",
    ],
)

unit(
    name = "csv",
    deps = ["//common/base:errors"],
)

unit(
    name = "cell",
    deps = [":csv"],
)

unit(
    name = "zipped_xml",
    deps = [
        "//common/base:errors",
        "@deps//:expat",
        "@deps//:zip",
    ],
)

unit(
    name = "workbook",
    test_deps = ["//tests/support:workbooks"],
    deps = [
        ":cell",
        ":csv",
        ":text",
        ":zipped_xml",
        "//common/base:errors",
    ],
)

unit(
    name = "header",
    deps = [
        ":cell",
        ":csv",
        ":text",
        "//common/base:errors",
    ],
)

unit(
    name = "lookalikes",
    deps = [
        "//common/base:text",
        "//proto:preprocessing",
    ],
)

library(
    name = "table",
    srcs = ["table.cc"],
    hdrs = [
        "table.h",
        "table_formats.h",
    ],
    deps = [
        ":csv",
        ":header",
        ":table_file",
        ":text",
        ":workbook",
        "//common/base:errors",
        "//data/files:progress",
        "//proto:job",
        "//proto:preprocessing",
    ],
)

unit(
    name = "survey",
    deps = [
        ":cell",
        ":table",
        "//common/base:errors",
    ],
)

unit(
    name = "encoder",
    deps = [
        ":cell",
        ":id_array",
        ":ids",
        ":survey",
        ":table",
        "//common/base:errors",
        "//proto:preprocessing",
    ],
)

unit(
    name = "fit",
    deps = [
        ":cell",
        ":encoder",
        ":ids",
        ":lookalikes",
        ":survey",
        ":table",
        "//common/base:errors",
        "//data:selection",
        "//job:embedding_rules",
        "//proto:job",
        "//proto:preprocessing",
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
        ":fit",
        ":table_file",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:sha256",
        "//data:conversion",
        "//data:source",
        "//data/files:cache",
        "//job:embedding_rules",
        "//proto:job",
    ],
)

library(
    name = "parquet_reader_interface",
    hdrs = ["parquet_reader.h"],
    deps = ["//common/base:files"],
)

library(
    name = "parquet_reader",
    srcs = ["parquet_reader.cc"],
    deps = [
        ":parquet_reader_interface",
        "//common/base:errors",
        "@deps//:json",
        "@deps//:parquet",
    ],
    alwayslink = True,
)

unit(
    name = "table_file",
    deps = [
        ":header",
        ":parquet_reader_interface",
        "//common/base:errors",
        "//common/base:library",
        "//common/base:sha256",
        "//data/files:cache",
        "//data/files:digest",
        "//data/files:mapped_file",
        "//proto:job",
    ],
)
