load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = [
    "//:above_model",
    "//data:__pkg__",
])

unit(
    name = "exif",
    deps = [":picture"],
)

library(
    name = "image_file",
    srcs = [
        "image_bitmap.cc",
        "image_file.cc",
        "image_jpeg_png.cc",
        "image_tiff.cc",
        "image_webp.cc",
    ],
    hdrs = [
        "image_file.h",
        "image_formats.h",
    ],
    deps = [
        ":exif",
        ":picture",
        ":stored_image",
        "//common/base:errors",
        "//common/numbers:layout",
        "@deps//:jpeg",
        "@deps//:leptonica",
        "@deps//:png",
        "@deps//:tiff",
        "@deps//:webp",
    ],
)

unit(name = "picture")

unit(
    name = "stored_image",
    deps = [":picture"],
)
