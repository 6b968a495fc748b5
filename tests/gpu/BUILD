load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_testonly = True)

# What must hold on any GPUs. The next two targets run it on the host's, and on the stand-in's.
cc_library(
    name = "suite",
    srcs = ["suite.cc"],
    linkstatic = True,
    deps = [
        ":trainer",
        "//cpu:backend",
        "//cuda:discovery",
        "//cuda:exchange",
        "//model:checked_backend",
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
    size = "medium",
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
        "//cluster:daemons",
        "//cuda:backend",
        "//tests/gpu/stand_in",
        "//tests/simulator:cluster",
    ],
)
