load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_cluster"])

unit(
    name = "children",
    deps = ["//common/base:files"],
)

unit(
    name = "daemons",
    deps = [
        ":device",
        ":prepare",
        ":process",
        ":rendezvous",
        ":servers",
        "//cluster/grpc:credentials",
        "//cluster/host:address",
        "//cluster/host:reporter",
        "//cluster/page",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:host_limits",
        "//job:job_file",
        "//job:prepared_job",
        "//server/coordinator",
        "//server/coordinator:checkpoints",
        "//server/coordinator:finished_job",
        "//server/shard",
        "//server/store:run_folder",
        "//server/store:run_store",
        "//server/store:stage_folders",
        "//server/store:stored_run",
        "//worker",
        "//worker:program_ended",
        "//worker/attached:attached_program",
    ],
)

unit(
    name = "device",
    deps = [
        "//common/base:errors",
        "//common/base:files",
        "//common/base:host_limits",
        "//common/base:text",
        "//cpu:backend",
        "//cpu/vectors:isa",
        "//cuda:discovery",
        "//model:backend",
        "//model:checked_backend",
        "//server/shard:shard_memory",
    ],
)

unit(
    name = "first_weights",
    deps = [
        "//common/base:errors",
        "//common/base:files",
        "//data/files:download",
        "//data/files:mapped_file",
        "//job:hf_config",
        "//job:model_file",
        "//job:preset_rules",
        "//model:graph",
        "//model:pretrained",
        "//proto:job",
    ],
)

unit(name = "interrupts")

unit(
    name = "launcher",
    deps = [
        ":children",
        ":interrupts",
        "//cluster/host:reporter",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:sha256",
        "//common/storage:buckets",
        "//common/storage:location",
        "//data/files:cache",
        "//server/leases:lease_files",
        "//server/store:checkpoint_files",
        "//server/store:run_folder",
        "//server/store:run_store",
        "//server/store:stage_folders",
    ],
)

unit(
    name = "prepare",
    deps = [
        ":first_weights",
        "//common/base:errors",
        "//common/base:host_limits",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//data:dataset",
        "//job:attached_plan",
        "//job:data_rules",
        "//job:prepared_job",
        "//job:sweep",
        "//model:builder",
        "//model:graph",
        "//model:metrics",
        "//proto:job",
    ],
)

unit(
    name = "process",
    deps = [
        ":interrupts",
        "//cluster/grpc:grpc_client",
        "//cluster/grpc:grpc_server",
        "//cluster/host",
        "//cluster/host:reporter",
    ],
)

unit(
    name = "rendezvous",
    deps = [
        ":process",
        "//cluster/grpc:credentials",
        "//cluster/host:reporter",
        "//common/base:errors",
        "//common/storage:location",
        "//server/store:run_folder",
        "//server/store:run_store",
    ],
)

unit(
    name = "verify",
    deps = [
        ":daemons",
        ":device",
        ":prepare",
        "//cluster/host:reporter",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:ids",
        "//common/base:sha256",
        "//common/protocol:plan",
        "//common/protocol:wire",
        "//common/storage:buckets",
        "//common/storage:location",
        "//data/files:bucket_copy",
        "//data/files:mapped_file",
        "//server/store:checkpoint_model",
        "//server/store:frozen_files",
        "//server/store:resume_check",
        "//server/store:run_folder",
        "//server/store:stored_run",
        "//worker:workload",
    ],
)

unit(
    name = "servers",
    deps = [
        ":leased_run",
        ":prepare",
        ":process",
        "//cluster/host:address",
        "//cluster/page",
        "//common/base:errors",
        "//common/base:host_limits",
        "//job:job_file",
        "//server/coordinator",
        "//server/coordinator:checkpoints",
        "//server/coordinator:registrar",
        "//server/shard",
        "//server/store:stage_folders",
    ],
)

unit(
    name = "leased_run",
    deps = [
        ":interrupts",
        "//cluster/host",
        "//cluster/host:address",
        "//cluster/host:reporter",
        "//common/base:errors",
        "//common/base:file_system",
        "//common/storage:location",
        "//common/storage:store_file_system",
        "//server/leases:lease_keeper",
        "//server/store:run_folder",
    ],
)

unit(
    name = "node_servers",
    deps = [
        ":daemons",
        ":interrupts",
        ":leased_run",
        ":node_routes",
        ":servers",
        "//common/base:errors",
        "//common/base:sha256",
        "//job:yaml_proto",
    ],
)

unit(
    name = "node_routes",
    deps = [
        "//cluster/grpc:grpc_client",
        "//cluster/grpc:grpc_server",
        "//cluster/host",
    ],
)
