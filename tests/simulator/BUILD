load("//tools/bazel:rules.bzl", "gtest", "unit")

package(
    default_testonly = True,
    default_visibility = ["//tests/simulator:__subpackages__"],
)

unit(
    name = "meter",
    alwayslink = True,
)

gtest(
    name = "schedules_test",
    size = "large",
    deps = [
        ":fault_run",
        ":seeds",
        ":toy_backend",
        "//cpu:backend",
    ],
)

unit(
    name = "cluster",
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":disk",
        ":toy_hooks",
        ":world",
        "//cluster/launch:prepare",
        "//common/base:errors",
        "//common/numbers:random",
        "//job:prepared_job",
        "//model:backend",
        "//server/coordinator",
        "//server/coordinator:checkpoints",
        "//server/coordinator:finished_job",
        "//server/shard",
        "//server/store:run_store",
        "//tests/support:arrays",
        "//tests/support:jobs",
        "//tests/support:testing",
        "//worker",
        "//worker:program_ended",
    ],
)

unit(name = "dice")

unit(
    name = "disk",
    deps = [
        ":dice",
        "//common/base:errors",
        "//common/base:file_system",
    ],
)

unit(
    name = "fault_run",
    deps = [
        ":cluster",
        "//common/base:errors",
        "//server/shard:memory_cap",
    ],
)

unit(
    name = "toy_backend",
    deps = [
        "//common/numbers:random",
        "//common/numbers:vector_add",
        "//common/protocol:narrow",
        "//model:backend",
    ],
)

unit(
    name = "world",
    deps = [
        ":dice",
        ":meter",
        "//common/protocol:machine",
    ],
)

gtest(
    name = "workers_test",
    deps = [
        ":cluster",
        ":toy_backend",
    ],
)

gtest(
    name = "servers_test",
    deps = [
        ":cluster",
        ":toy_backend",
    ],
)

gtest(
    name = "checkpoint_files_test",
    deps = [
        ":cluster",
        ":disk",
        "//common/base:errors",
        "//server/store:checkpoint_files",
    ],
)

gtest(
    name = "sweeps_test",
    deps = [
        ":cluster",
        ":toy_backend",
    ],
)

cc_binary(
    name = "scale",
    srcs = ["scale.cc"],
    deps = [
        ":cluster",
        ":toy_backend",
        "//tests/support:testing",
    ],
)

unit(
    name = "damage",
    deps = [
        ":dice",
        "//common/protocol:machine",
    ],
)

unit(
    name = "seeds",
    deps = ["//tests/support:testing"],
)

gtest(
    name = "handlers_test",
    size = "large",
    deps = [
        ":cluster",
        ":damage",
        ":seeds",
        ":toy_backend",
    ],
)

gtest(
    name = "overlap_test",
    deps = [
        ":cluster",
        ":toy_backend",
    ],
)

gtest(
    name = "large_model_test",
    deps = [
        ":cluster",
        ":toy_backend",
    ],
)

unit(
    name = "toy_hooks",
    deps = [
        "//common/base:errors",
        "//worker:workload",
        "//worker/attached:loop_states",
    ],
)

gtest(
    name = "hooks_test",
    deps = [
        ":cluster",
        ":toy_backend",
    ],
)
