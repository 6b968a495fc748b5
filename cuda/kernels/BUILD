cc_library(
    name = "kernels",
    hdrs = glob(["*.h"]),
    visibility = [
        "//cuda:__subpackages__",
        "//tests/gpu:__subpackages__",
    ],
    deps = [
        "//common/base:host_device",
        "//common/numbers:bfloat16",
        "//common/numbers:random",
        "//model/ops:arithmetic",
        "//model/ops:axis",
        "//model/ops:scorer",
        "//server/optimizer:update_rules",
    ],
)

# The kernels are all in headers, so this test can have AddressSanitizer in every build.
cc_test(
    name = "kernels_test",
    size = "small",
    srcs = ["kernels_test.cc"],
    copts = ["-fsanitize=address"],
    linkopts = ["-fsanitize=address"],
    deps = [
        ":kernels",
        "@deps//:gtest",
    ],
)
