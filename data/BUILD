load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_model"])

unit(
    name = "array",
    test_deps = ["//tests/support:arrays"],
    deps = [
        ":array_header",
        ":cache",
        ":mapped_file",
        "//common:errors",
        "//common:layout",
    ],
)

unit(
    name = "array_header",
    deps = [
        "//common:errors",
        "//common:layout",
    ],
)

unit(
    name = "cache",
    deps = [
        ":mapped_file",
        "//common:errors",
        "//common:files",
        "//common:sha256",
        "@deps//:zlib",
    ],
)

unit(
    name = "catalog",
    test_deps = [
        "//common:sha256",
        "//tests/support:arrays",
    ],
    deps = [
        ":cache",
        ":download",
        ":mapped_file",
        "//common:errors",
        "//common:files",
        "//common:sha256",
    ],
)

unit(
    name = "dataset",
    test_deps = [
        "//tests/support:arrays",
        "//tests/support:jobs",
    ],
    deps = [
        ":catalog",
        ":examples",
        ":permutation",
        "//common:batch",
        "//common:errors",
        "//common:sha256",
        "//proto:job",
    ],
)

unit(
    name = "download",
    deps = [
        "//common:errors",
        "//common:files",
        "@deps//:curl",
    ],
)

unit(
    name = "examples",
    deps = [
        ":array",
        "//common:batch",
        "//common:errors",
        "//proto:job",
    ],
)

unit(
    name = "mapped_file",
    deps = [
        "//common:errors",
        "//common:files",
    ],
)

unit(
    name = "permutation",
    deps = ["//common:random"],
)
