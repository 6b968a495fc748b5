load("//tools/bazel:rules.bzl", "library", "text", "unit")

cc_binary(
    name = "tally",
    data = [
        ":libtally_parquet.so",
        ":libtally_s3.so",
    ],
    visibility = ["//visibility:public"],
    deps = [":main"],
)

# The program loads these on demand, from its own folder.
[cc_binary(
    name = "libtally_%s.so" % name,
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [library],
) for name, library in {
    "parquet": "//data/table:parquet_reader",
    "s3": "//common/storage:s3",
}.items()]

# Apart, so that tests can link the program with a stand-in for the GPU.
library(
    name = "main",
    srcs = [
        "arguments/completion.cc",
        "arguments/completion.h",
        "arguments/options.cc",
        "arguments/options.h",
        "arguments/usage.cc",
        "arguments/usage.h",
        "main.cc",
    ],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":commands",
        ":console",
        ":flags",
        ":output",
        "//cluster/launch:interrupts",
        "//cluster/launch:launcher",
        "//common/base:errors",
        "//common/base:host_limits",
        "//common/base:release",
        "//common/storage:buckets",
        "@deps//:cli11",
    ],
    alwayslink = True,
)

library(
    name = "commands",
    srcs = [
        "ask.cc",
        "check.cc",
        "eval.cc",
        "export.cc",
        "generate.cc",
        "predict.cc",
        "setup.cc",
        "train.cc",
        "verify.cc",
    ],
    hdrs = ["commands.h"],
    deps = [
        ":console",
        ":flags",
        ":output",
        ":prediction",
        ":program",
        ":remote_job",
        ":run_weights",
        ":starter",
        ":terminal",
        ":trained_model",
        "//cli/generation:next_token",
        "//cli/generation:sampler",
        "//cli/views:columns",
        "//cli/views:scores_view",
        "//cli/views:status_view",
        "//cluster/grpc:grpc_client",
        "//cluster/grpc:grpc_server",
        "//cluster/grpc:tls",
        "//cluster/launch:daemons",
        "//cluster/launch:launcher",
        "//cluster/launch:node_servers",
        "//cluster/launch:prepare",
        "//cluster/launch:rendezvous",
        "//cluster/launch:verify",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:host_limits",
        "//common/base:json",
        "//common/numbers:sum_tree",
        "//common/protocol:plan",
        "//common/protocol:schedule",
        "//common/storage:buckets",
        "//common/storage:location",
        "//cpu:backend",
        "//data:evaluation_set",
        "//data:queries",
        "//data/files:bucket_copy",
        "//data/table:csv",
        "//job:data_rules",
        "//job:embedding_rules",
        "//job:job_file",
        "//job:preset_rules",
        "//model:builder",
        "//model:metrics",
        "//model:onnx",
        "//model/passes:truncation",
        "//server/results:evaluation",
        "//server/shard:memory_cap",
        "//server/store:checkpoint_files",
        "//server/store:parent_run",
        "//server/store:run_folder",
        "//server/store:run_store",
        "//server/store:stage_folders",
        "//worker:workload",
        "@deps//:json",
    ],
)

unit(
    name = "remote_job",
    deps = [
        ":flags",
        "//cluster/grpc:grpc_client",
        "//cluster/launch:rendezvous",
        "//common/base:errors",
        "//server/leases:lease_files",
        "//server/store:run_folder",
        "//server/store:stage_folders",
    ],
)

unit(
    name = "run_weights",
    deps = [
        ":flags",
        ":remote_job",
        "//common/base:errors",
        "//common/base:files",
        "//common/base:ids",
        "//common/base:json",
        "//common/protocol:plan",
        "//common/storage:buckets",
        "//data/files:mapped_file",
        "//job:sweep",
        "//server/results:run_history",
        "//server/store:checkpoint_model",
        "//server/store:run_folder",
        "//server/store:run_store",
        "//server/store:stored_run",
    ],
)

unit(
    name = "trained_model",
    visibility = ["//cli:__subpackages__"],
    deps = [
        ":flags",
        ":run_weights",
        "//common/base:errors",
        "//data:queries",
        "//data/files:bucket_copy",
        "//data/table:encoder",
        "//job:data_rules",
        "//job:job_file",
        "//job:sweep",
        "//model:backend",
        "//model:builder",
        "//model:graph",
        "//model:pretrained",
        "//model:stored_embeddings",
        "//proto:job",
        "//proto:preprocessing",
        "//server/store:run_folder",
        "//server/store:stored_run",
    ],
)

unit(
    name = "output",
    deps = [
        "//common/base:errors",
        "//common/base:files",
    ],
)

unit(
    name = "prediction",
    deps = [
        "//common/numbers:portable_math",
        "//proto:job",
        "//proto:preprocessing",
    ],
)

unit(
    name = "console",
    deps = [
        ":flags",
        ":terminal",
        "//cli/views:status_view",
        "//cluster/host:reporter",
        "//cluster/page:live_page",
        "//common/base:errors",
        "//common/base:json",
        "@deps//:json",
    ],
)

unit(
    name = "flags",
    deps = [
        "//cluster/grpc:credentials",
        "//cluster/launch:device",
        "//common/base:errors",
        "//common/base:files",
    ],
)

unit(
    name = "program",
    deps = [
        ":flags",
        "//cluster/host:reporter",
        "//cluster/launch:interrupts",
        "//cluster/launch:launcher",
        "//common/base:errors",
        "//common/base:host_limits",
        "//common/storage:location",
        "//worker/attached:attached_program",
    ],
)

unit(name = "terminal")

text(
    name = "starter",
    files = ["starter.yaml"],
)
