"""Shorthands for the shapes of target that tally repeats."""

# The layers that --config=asan_core checks, and how. The flags are those of --config=asan.
_CORE = ["common", "job", "server", "worker"]
SANITIZERS = [
    "-O1",
    "-g1",
    "-DNDEBUG_SANITIZER",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
    "-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute",
]

def precompiled_header(name, src, deps, defines = [], copts = []):
    """A library with NAME.h, a copy of `src`, and the precompiled form that GCC reads in its place.

    A file that is compiled with other flags reads the copy.

    Args:
      name: the target, and the stem of the header.
      src: the includes. Bazel compiles only sources, so it is named as one.
      deps: the libraries that it includes.
      defines: macros to define before it.
      copts: the further flags of the files that read it.
    """
    native.cc_library(
        name = name + "_compiled",
        srcs = [src],
        copts = ["-xc++-header"] + copts,
        local_defines = defines,
        linkstatic = True,
        tags = ["manual"],
        deps = deps,
    )
    native.filegroup(
        name = name + "_output",
        srcs = [name + "_compiled"],
        output_group = "compilation_outputs",
        tags = ["manual"],
    )
    native.genrule(
        name = name + "_files",
        srcs = [src, name + "_output"],
        outs = [name + ".h", name + ".h.gch"],
        cmd = "cp $(location %s) $(location %s.h) && cp $(location %s_output) $(location %s.h.gch)" %
              (src, name, name, name),
        tags = ["manual"],
    )
    native.cc_library(
        name = name,
        textual_hdrs = [name + "_files"],
        defines = defines,
        tags = ["manual"],
        deps = deps,
    )

def _if_sanitized(value, otherwise):
    return select({"//tools/bazel:asan_core": value, "//conditions:default": otherwise})

def library(name, deps = [], copts = [], **kwargs):
    """A library that may use Abseil, and is compiled with the precompiled headers.

    Args:
      name: the target.
      deps: what it needs besides Abseil.
      copts: more flags for the compiler.
      **kwargs: passed to cc_library.
    """
    plain = ["-include", "tools/bazel/libraries.h"] + copts
    sanitized = ["-include", "tools/bazel/sanitized_libraries.h"] + copts + SANITIZERS
    is_core = native.package_name().split("/")[0] in _CORE
    native.cc_library(
        name = name,
        copts = _if_sanitized(sanitized, plain) if is_core else plain,
        # Were this passed on, the other layers would be compiled again.
        implementation_deps = _if_sanitized(["//tools/bazel:sanitized_libraries"], []) if is_core else [],
        linkstatic = True,
        deps = deps + ["//tools/bazel:libraries"],
        **kwargs
    )

def unit(name, deps = [], test_deps = [], **kwargs):
    """A library of NAME.h and NAME.cc, with NAME_test.cc as its test if there is one.

    Args:
      name: the target, and the stem of its files.
      deps: what the library needs besides Abseil.
      test_deps: what only the test needs.
      **kwargs: passed to the library.
    """
    library(
        name = name,
        hdrs = [name + ".h"],
        srcs = native.glob([name + ".cc"], allow_empty = True),
        deps = deps,
        **kwargs
    )
    if native.glob([name + "_test.cc"], allow_empty = True):
        gtest(name + "_test", deps = [":" + name] + test_deps)

def gtest(name, deps, size = "medium", **kwargs):
    """A GoogleTest program built from NAME.cc."""
    deps = deps + ["//tests/support:testing", "//tools/bazel:test_libraries"]
    native.cc_test(
        name = name,
        srcs = [name + ".cc"],
        copts = ["-include", "tools/bazel/test_libraries.h"],
        # Bazel refuses a label twice, and the test of //tests/support:testing names that too.
        deps = depset([native.package_relative_label(dep) for dep in deps]).to_list(),
        size = size,
        **kwargs
    )

def proto(name, imports = [], grpc = False, **kwargs):
    """The C++ code of NAME.proto: its messages, or with `grpc` its services too.

    Args:
      name: the target, and the stem of the file.
      imports: the targets of the files that it imports.
      grpc: whether to generate services.
      **kwargs: passed to the library.
    """
    stems = [name + ".pb"] + ([name + ".grpc.pb"] if grpc else [])
    services = "--grpc_out=$(GENDIR) --plugin=protoc-gen-grpc=$(location @deps//:grpc_cpp_plugin)"
    native.genrule(
        name = name + "_generated",
        srcs = native.glob(["*.proto"]),
        outs = [stem + suffix for stem in stems for suffix in [".h", ".cc"]],
        cmd = "$(location @deps//:protoc) --cpp_out=$(GENDIR) %s $(location %s.proto)" %
              (services if grpc else "", name),
        tools = ["@deps//:protoc", "@deps//:grpc_cpp_plugin"],
    )
    library(
        name = name,
        hdrs = [stem + ".h" for stem in stems],
        srcs = [stem + ".cc" for stem in stems],
        copts = ["-w"],
        deps = imports + (["@deps//:grpc"] if grpc else []),
        **kwargs
    )

def text(name, files, **kwargs):
    """A library with FILE.inc for each text file: its contents, as a C++ string literal.

    Args:
      name: the target.
      files: the files.
      **kwargs: passed to the library.
    """
    for file in files:
        native.genrule(
            name = file + "_literal",
            srcs = [file],
            outs = [file + ".inc"],
            cmd = """(printf 'R"tally('; cat $<; printf ')tally"') >$@""",
        )
    native.cc_library(name = name, textual_hdrs = [file + ".inc" for file in files], **kwargs)
