load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_machines",
    "//server/coordinator:__pkg__",
    "//server/shard:__pkg__",
])

unit(
    name = "checkpoint_files",
    deps = [
        ":frozen_files",
        "//common/base:errors",
        "//common/base:file_system",
        "//common/base:ids",
        "//common/numbers:floats",
        "//common/numbers:layout",
        "//common/numbers:safetensors_encoder",
        "//common/protocol:plan",
        "//common/protocol:schedule",
        "//proto:link",
        "//server/optimizer",
    ],
)

unit(
    name = "checkpoint_model",
    deps = [
        ":checkpoint_files",
        ":row_files",
        "//common/base:errors",
        "//common/numbers:safetensors_encoder",
        "//common/protocol:plan",
    ],
)

unit(
    name = "checksummed",
    deps = [
        "//common/base:files",
        "//common/base:json",
        "//common/base:sha256",
        "@deps//:json",
    ],
)

unit(
    name = "first_weights_file",
    deps = [
        "//common/base:errors",
        "//common/base:file_system",
        "//common/base:range",
        "//common/numbers:floats",
    ],
)

unit(
    name = "frozen_files",
    deps = [
        "//common/base:errors",
        "//common/base:file_system",
        "//common/base:ids",
        "//common/base:sha256",
        "//common/numbers:floats",
    ],
)

unit(
    name = "held_folder",
    deps = [
        "//common/base:errors",
        "//common/base:file_system",
        "//common/storage:retry",
    ],
)

unit(
    name = "inheritance",
    deps = [
        ":checkpoint_files",
        ":resume_check",
        "//common/base:errors",
        "//common/base:text",
        "//common/numbers:layout",
        "//common/protocol:plan",
        "//job:attached_plan",
        "//job:job_file",
        "//proto:checkpoint",
        "//server/optimizer:optimizer_settings",
        "//server/optimizer:rule_choice",
    ],
)

unit(
    name = "outputs",
    deps = [
        ":run_store",
        "//common/base:errors",
        "//common/base:text",
        "//common/protocol:plan",
        "//job:prepared_job",
        "//server/results:curves",
        "//server/results:ranking",
        "//server/results:run_history",
    ],
)

unit(
    name = "parent_run",
    deps = [
        ":checksummed",
        ":inheritance",
        ":row_files",
        ":run_store",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:json",
        "//common/protocol:plan",
        "//common/storage:buckets",
        "//common/storage:location",
        "//proto:checkpoint",
        "@deps//:json",
    ],
)

unit(
    name = "resume_check",
    deps = [
        "//common/base:text",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//job:attached_plan",
        "//job:data_rules",
        "//job:job_file",
        "//job:job_rules",
        "//job:program_probe",
        "//proto:checkpoint",
        "//server/optimizer:learning_rate",
    ],
)

unit(
    name = "row_files",
    deps = [
        ":checkpoint_files",
        "//common/base:errors",
        "//common/protocol:plan",
        "//proto:checkpoint",
        "//server/embeddings:embedding_store",
    ],
)

unit(
    name = "run_folder",
    deps = [
        ":held_folder",
        ":inheritance",
        ":parent_run",
        ":resume_check",
        ":run_store",
        "//common/base:errors",
        "//common/base:files",
        "//common/storage:buckets",
        "//job:prepared_job",
        "//job:preset_rules",
        "//server/leases:lease_files",
    ],
)

unit(
    name = "run_store",
    deps = [
        ":checkpoint_files",
        ":checksummed",
        ":first_weights_file",
        "//common/base:errors",
        "//common/base:file_system",
        "//common/base:json",
        "//common/base:sha256",
        "//common/numbers:floats",
        "//common/numbers:totals",
        "//common/storage:location",
        "//job:hf_config",
        "//job:preset_rules",
        "//job:yaml_proto",
        "//proto:preprocessing",
        "//proto:status",
        "//server/results:tensorboard_log",
        "@deps//:json",
    ],
)

unit(
    name = "stored_run",
    deps = [
        ":checkpoint_files",
        ":checksummed",
        ":parent_run",
        ":run_folder",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:json",
        "//common/storage:buckets",
        "//data/files:bucket_copy",
        "//data/files:mapped_file",
        "//job:job_file",
        "//job:prepared_job",
        "//proto:preprocessing",
        "@deps//:json",
    ],
)

unit(
    name = "journal",
    deps = [
        ":checkpoint_files",
        "//common/base:errors",
        "//common/base:file_system",
        "//common/numbers:floats",
        "//proto:checkpoint",
    ],
)

unit(
    name = "program_result",
    deps = [
        ":run_store",
        "//common/base:errors",
        "//common/numbers:safetensors_encoder",
        "//common/protocol:plan",
        "//job:attached_plan",
        "//proto:link",
    ],
)

unit(
    name = "stage_folders",
    deps = [
        ":run_folder",
        "//common/base:errors",
        "//common/base:files",
        "//common/storage:buckets",
    ],
)
