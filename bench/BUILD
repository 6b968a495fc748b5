cc_binary(
    name = "yardsticks",
    srcs = ["yardsticks.cc"],
    deps = [
        "//common/numbers:floats",
        "//common/numbers:vector_add",
        "//proto:service",
        "//server/optimizer:host_update",
    ],
)

cc_library(
    name = "layers_main",
    srcs = ["layers.cc"],
    linkstatic = True,
    visibility = ["//tests/gpu:__pkg__"],
    deps = [
        "//common/base:errors",
        "//cuda:backend",
        "//job:job_file",
        "//model:builder",
        "//model:init",
        "//model:probe",
    ],
)

cc_binary(
    name = "layers",
    deps = [":layers_main"],
)

cc_binary(
    name = "loading",
    srcs = ["loading.cc"],
    deps = [
        "//common/base:errors",
        "//data:dataset",
        "//job:job_file",
        "//model:builder",
    ],
)

cc_binary(
    name = "cpu",
    srcs = ["cpu.cc"],
    deps = [
        "//common/base:errors",
        "//cpu:backend",
        "//cpu/products:product",
        "//cpu/vectors:isa",
        "//job:job_file",
        "//model:builder",
        "//model:init",
        "//model:probe",
        "//model/ops:op",
    ],
)
