load("//tools/bazel:rules.bzl", "unit")

package(default_testonly = True)

unit(
    name = "parsers",
    deps = [
        "//common/base:sha256",
        "//cpu:backend",
        "//job:model_file",
        "//model:init",
        "//model:probe",
        "//common/numbers:safetensors",
        "//data:array_header",
        "//data:cifar",
        "//data/image:exif",
        "//data/image:image_file",
        "//data/table:encoder",
        "//data/table:fit",
        "//job:job_rules",
        "//job:yaml_proto",
        "//model:builder",
        "//tests/support:arrays",
        "//tests/support:workbooks",
    ],
)

# Only `./dev fuzz` builds it, with Clang.
cc_binary(
    name = "fuzzer",
    srcs = ["fuzzer.cc"],
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":parsers"],
)
