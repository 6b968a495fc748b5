load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_job"])

unit(
    name = "attached_plan",
    deps = [
        ":checker",
        ":embedding_rules",
        ":job_file",
        ":job_rules",
        ":optimizer_rules",
        ":program_probe",
        "//common/base:errors",
        "//common/base:ids",
        "//common/base:text",
        "//common/numbers:layout",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//proto:plan",
    ],
)

unit(
    name = "checker",
    deps = [
        "//common/base:errors",
        "@deps//:protobuf",
    ],
)

unit(
    name = "data_rules",
    deps = [
        ":checker",
        ":preset_rules",
        "//common/base:text",
        "//common/storage:location",
        "//proto:job",
    ],
)

unit(
    name = "embedding_rules",
    deps = [
        ":checker",
        ":data_rules",
        ":preset_rules",
        "//common/base:errors",
        "//common/base:text",
        "//common/numbers:embedding_table",
        "//common/numbers:id_lists",
        "//proto:job",
    ],
)

unit(
    name = "hf_config",
    deps = [
        "//common/base:json",
        "//proto:job",
        "//proto:preprocessing",
        "@deps//:json",
    ],
)

unit(
    name = "job_file",
    test_deps = ["//tests/support:jobs"],
    deps = [
        ":data_rules",
        ":job_rules",
        ":model_file",
        ":sweep",
        ":yaml_proto",
        "//common/base:errors",
        "//common/base:files",
        "//proto:job",
        "@deps//:protobuf",
    ],
)

unit(
    name = "job_rules",
    test_deps = ["//tests/support:jobs"],
    deps = [
        ":checker",
        ":data_rules",
        ":embedding_rules",
        ":metric_rules",
        ":model_rules",
        ":optimizer_rules",
        ":preset_rules",
        "//common/base:errors",
        "//common/protocol:schedule",
        "//proto:job",
    ],
)

unit(
    name = "metric_rules",
    deps = [
        ":checker",
        ":data_rules",
        ":preset_rules",
        "//common/base:errors",
        "//proto:job",
    ],
)

unit(
    name = "preset_rules",
    test_deps = ["//tests/support:jobs"],
    deps = [
        ":checker",
        "//common/base:range",
        "//proto:job",
    ],
)

unit(
    name = "model_file",
    deps = [
        ":data_rules",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:json",
        "//common/base:sha256",
        "//common/base:text",
        "//common/storage:location",
        "//proto:graph",
        "//proto:job",
        "@deps//:json",
    ],
)

unit(
    name = "model_rules",
    deps = [
        ":checker",
        ":data_rules",
        ":preset_rules",
        "//proto:job",
    ],
)

unit(
    name = "optimizer_rules",
    deps = [
        ":checker",
        "//common/base:errors",
        "//common/base:text",
        "//proto:job",
        "//proto:plan",
    ],
)

unit(
    name = "prepared_job",
    deps = [
        "//common/numbers:floats",
        "//common/protocol:plan",
        "//proto:preprocessing",
    ],
)

unit(
    name = "program_probe",
    deps = [
        "//common/numbers:layout",
        "//common/numbers:random",
        "//proto:plan",
    ],
)

unit(
    name = "sweep",
    test_deps = [
        ":job_file",
        ":metric_rules",
        "//tests/support:jobs",
    ],
    deps = [
        ":checker",
        ":data_rules",
        ":embedding_rules",
        ":job_rules",
        ":model_file",
        ":yaml_proto",
        "//common/base:errors",
        "//common/base:text",
        "//common/numbers:layout",
        "//common/numbers:portable_math",
        "//common/numbers:random",
        "//proto:plan",
    ],
)

unit(
    name = "yaml_proto",
    deps = [
        ":yaml_screen",
        "//common/base:errors",
        "@deps//:protobuf",
        "@deps//:yaml",
    ],
)

unit(
    name = "yaml_screen",
    deps = ["@deps//:yaml"],
)
