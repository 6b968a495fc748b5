"""Finds the CUDA toolkit under $CUDA_HOME, and offers it as `@cuda`.

Without a toolkit, `@cuda//:headers` is incompatible with every platform, so Bazel skips whatever
depends on it.
"""

_MAJOR = "13"

# cuDNN and NCCL come apart from the toolkit, and a system's packages put their headers elsewhere.
_SYSTEM_FOLDERS = ["/usr/include", "/usr/include/x86_64-linux-gnu"]

_FOUND = """
package(default_visibility = ["//visibility:public"])
cc_library(name = "headers", hdrs = glob(["include/**/*.h*", "more/*.h"], allow_empty = True), includes = ["include", "more"])
cc_library(name = "runtime", srcs = ["libcudart_static.a"], linkopts = ["-ldl", "-lpthread", "-lrt"], deps = [":headers"])
"""

_MISSING = """
package(default_visibility = ["//visibility:public"])
constraint_setting(name = "toolkit")
constraint_value(name = "installed", constraint_setting = ":toolkit")
cc_library(name = "headers", target_compatible_with = [":installed"])
cc_library(name = "runtime", deps = [":headers"])
"""

def _holding(ctx, folders, file):
    found = [ctx.path(folder) for folder in folders if ctx.path(folder).get_child(file).exists]
    return found[0] if found else None

def _link_toolkit(ctx, home):
    """Returns nvcc's version text, or nothing if some part is missing."""
    nvcc = ctx.path(home + "/bin/nvcc")
    version = ctx.execute([nvcc, "--version"]).stdout if nvcc.exists else ""
    roots = [home, home + "/targets/x86_64-linux"]
    includes = [root + "/include" for root in roots]
    include = _holding(ctx, includes, "cublas_v2.h")
    lib = _holding(ctx, [root + lib for root in roots for lib in ["/lib64", "/lib"]], "libcudart_static.a")
    others = {name: _holding(ctx, includes + _SYSTEM_FOLDERS, name + ".h") for name in ["cudnn", "nccl"]}
    if "release %s." % _MAJOR not in version or None in [include, lib] + others.values():
        return ""

    ctx.symlink(include, "include")
    ctx.symlink(lib.get_child("libcudart_static.a"), "libcudart_static.a")
    for name, folder in others.items():
        for header in folder.readdir():
            if header.basename.startswith(name) and header.basename.endswith(".h"):
                ctx.symlink(header, "more/" + header.basename)
    return version

def _cuda_repository(ctx):
    home = ctx.os.environ.get("CUDA_HOME", "")
    version = _link_toolkit(ctx, home) if home.startswith("/") else ""
    ctx.file("BUILD", _FOUND if version else _MISSING)
    toolkit = struct(
        found = bool(version),
        nvcc = home + "/bin/nvcc",
        version = version,
        host_tools = ctx.os.environ.get("TALLY_PREFIX", "") + "/bin",
    )
    ctx.file("toolkit.bzl", "TOOLKIT = %r\n" % toolkit)

cuda_repository = repository_rule(
    _cuda_repository,
    environ = ["CUDA_HOME", "TALLY_PREFIX"],
    local = True,
)
