load("//tools/bazel:rules.bzl", "unit")

package(default_testonly = True)

unit(
    name = "parsers",
    deps = [
        "//common/base:sha256",
        "//common/numbers:safetensors",
        "//cpu:backend",
        "//data:array_header",
        "//data:cifar",
        "//data/image:exif",
        "//data/image:image_file",
        "//data/table:encoder",
        "//data/table:fit",
        "//job:job_rules",
        "//job:model_file",
        "//job:yaml_proto",
        "//model:builder",
        "//model:init",
        "//model:probe",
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
