load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = [
    "//:above_model",
    "//data:__pkg__",
])

unit(
    name = "exif",
    deps = [":picture"],
)

unit(
    name = "image_bitmap",
    deps = [
        ":stored_image",
        "//common/base:errors",
        "@deps//:leptonica",
    ],
)

unit(
    name = "image_file",
    deps = [
        ":exif",
        ":image_bitmap",
        ":image_tiff",
        ":image_webp",
        ":picture",
        ":stored_image",
        "//common/base:errors",
        "//common/numbers:layout",
        "@deps//:jpeg",
        "@deps//:png",
    ],
)

unit(
    name = "image_tiff",
    deps = [
        ":stored_image",
        "//common/base:errors",
        "@deps//:tiff",
    ],
)

unit(
    name = "image_webp",
    deps = [
        ":exif",
        ":stored_image",
        "//common/base:errors",
        "@deps//:webp",
    ],
)

unit(name = "picture")

unit(
    name = "stored_image",
    deps = [":picture"],
)
