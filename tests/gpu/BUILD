load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_testonly = True)

# What must hold on any GPUs. The next two targets run it on the host's, and on the stand-in's.
cc_library(
    name = "suite",
    srcs = [
        "shard_suite.cc",
        "suite.cc",
    ],
    linkstatic = True,
    deps = [
        ":gpus",
        ":trainer",
        "//common/base:errors",
        "//common/protocol:narrow",
        "//cpu:backend",
        "//cuda:exchange",
        "//model:checked_backend",
        "//server/shard:host_memory",
        "//tests/conformance",
    ],
    alwayslink = True,
)

cc_test(
    name = "real_gpu_test",
    size = "large",
    env_inherit = [
        "CUDA_HOME",
        "CUDA_VISIBLE_DEVICES",
        "LD_LIBRARY_PATH",
        "PATH",
    ],
    # Its result depends on the host, which Bazel's cache knows nothing of.
    tags = ["external"],
    deps = [":suite"],
)

gtest(
    name = "stand_in_gpu_test",
    size = "large",
    deps = [
        ":suite",
        ":trainer",
        "//cuda:backend",
        "//tests/gpu/stand_in",
    ],
)

# The program, on the stand-in, for tests/program/test_gpu.py.
cc_binary(
    name = "tally_on_stand_in",
    deps = [
        "//cli:main",
        "//tests/gpu/stand_in",
    ],
)

cc_binary(
    name = "layers_on_stand_in",
    deps = [
        "//bench:layers_main",
        "//tests/gpu/stand_in",
    ],
)

unit(
    name = "trainer",
    deps = [
        "//model:backend",
        "//model:builder",
        "//model:init",
        "//model:probe",
        "//tests/support:jobs",
    ],
)

gtest(
    name = "sweep_test",
    deps = [
        "//cluster/launch:daemons",
        "//common/base:errors",
        "//cuda:backend",
        "//tests/gpu/stand_in",
        "//tests/simulator:cluster",
    ],
)

unit(
    name = "gpus",
    deps = [
        "//cuda:api",
        "//cuda:discovery",
    ],
)

gtest(
    name = "exchange_test",
    deps = [
        "//cuda:exchange",
        "//tests/gpu/stand_in",
    ],
)

gtest(
    name = "cudnn_plans_test",
    env_inherit = [
        "CUDA_HOME",
        "LD_LIBRARY_PATH",
    ],
    deps = [
        "//cuda/slice:slice_plan",
        "//tests/conformance",
        "//tests/gpu/stand_in",
    ],
)
