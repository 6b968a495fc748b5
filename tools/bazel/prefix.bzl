"""Offers the prebuilt libraries under $TALLY_PREFIX as `@deps//:NAME`.

For another processor they are those under $TALLY_CROSS_PREFIX, which may have only some.
"""

# Target name to pkg-config packages, and to the libraries that pkg-config does not know.
_LIBRARIES = {
    "absl": ("absl_check absl_cord absl_log absl_statusor absl_str_format absl_synchronization absl_time", ""),
    "cli11": ("", ""),
    "crypto": ("libcrypto", ""),
    "curl": ("libcurl", ""),
    "expat": ("", "-lexpat"),
    "grpc": ("grpc++", "-Wl,--no-as-needed -lgrpc++_reflection -Wl,--as-needed"),
    "gtest": ("gmock_main", ""),
    "highway": ("libhwy", ""),
    "httplib": ("openssl", ""),
    "icu": ("", "-licui18n -licuuc"),
    "jpeg": ("libjpeg", ""),
    "json": ("", ""),
    "leptonica": ("", "-lleptonica"),
    "parquet": ("", "-lparquet -larrow"),
    "png": ("libpng", ""),
    "prometheus": ("", "-lprometheus-cpp-core"),
    "protobuf": ("protobuf", ""),
    "s3": ("", "-laws-cpp-sdk-s3 -laws-cpp-sdk-core -laws-crt-cpp"),
    "tiff": ("", "-ltiff"),
    "webp": ("", "-lwebpdemux -lwebp"),
    "yaml": ("yaml-cpp", ""),
    "zip": ("", "-lzip"),
    "zlib": ("zlib", ""),
}

_HEADER = """
package(default_visibility = ["//visibility:public"])
exports_files(["protoc", "grpc_cpp_plugin"])
cc_library(name = "headers", hdrs = glob(["include/**"]), includes = ["include"], linkopts = %r)
"""

def _pkg_config(ctx, tools, prefix, packages):
    if not packages:
        return ""
    result = ctx.execute(
        [tools + "/bin/pkg-config", "--libs-only-l"] + packages.split(" "),
        environment = {"PKG_CONFIG_PATH": prefix + "/lib/pkgconfig"},
    )
    if result.return_code != 0 and prefix == tools:
        fail(result.stderr)
    return result.stdout.strip()

def _prefix_repository(ctx):
    tools = ctx.os.environ.get("TALLY_PREFIX")
    if not tools:
        fail("TALLY_PREFIX is not set; run Bazel as `./dev bazel ...`")
    prefix = ctx.os.environ.get("TALLY_CROSS_PREFIX") or tools
    ctx.symlink(prefix + "/include", "include")
    for tool in ["protoc", "grpc_cpp_plugin"]:
        ctx.symlink(tools + "/bin/" + tool, tool)

    # The second path serves a program that has been packed with its libraries.
    build = _HEADER % ["-L%s/lib" % prefix, "-Wl,-rpath,%s/lib" % prefix, "-Wl,-rpath,$$ORIGIN/../lib", "-pthread", "-ldl"]
    for name, (packages, extra) in _LIBRARIES.items():
        flags = "-Wl,--as-needed %s %s" % (extra, _pkg_config(ctx, tools, prefix, packages))
        linkopts = [flag for flag in flags.split(" ") if flag]
        build += 'cc_library(name = %r, deps = [":headers"], linkopts = %r)\n' % (name, linkopts)
    ctx.file("BUILD", build)

prefix_repository = repository_rule(_prefix_repository, environ = ["TALLY_CROSS_PREFIX", "TALLY_PREFIX"])
