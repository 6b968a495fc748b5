# shellcheck shell=bash
# `./dev fuzz`. Sourced by ./dev, whose functions it uses.

# GCC has no libFuzzer, so this compiles the parsers with the linters' Clang, outside Bazel.
# Objects are named after all that goes into them, and kept.
fuzz() {
  [[ $# -eq 1 || $# -eq 2 ]] || die "./dev fuzz takes a parser of tests/fuzz/parsers.cc, and a time in seconds"
  local prefix clang folder=${cache:?}/fuzz source object objects=() libraries
  prefix=$(environment build) || exit
  clang=("$(environment lint)/bin/clang++-22" --target=x86_64-conda-linux-gnu --gcc-toolchain="$prefix"
    --sysroot="$prefix/x86_64-conda-linux-gnu/sysroot" "-fsanitize=address,undefined,fuzzer")
  local compile=("${clang[@]}" -std=c++20 -O1 -gline-tables-only -w -DNDEBUG -DNDEBUG_SANITIZER
    -fno-sanitize-recover=all -iquote . -isystem bazel-bin -isystem "$prefix/include"
    -include tools/bazel/libraries.cc)
  cd "${root:?}" || return
  mkdir -p "$folder/$1"
  bazel build --ui_event_filters=-info --show_result=0 //proto:all
  while read -r source; do
    [[ -e $source ]] || source=bazel-bin/$source
    object=$folder/$("${compile[@]}" -E "$source" | sha256sum | cut -c1-16).o
    [[ -e $object ]] || "${compile[@]}" -c "$source" -o "$object"
    objects+=("$object")
  done < <(bazel query --noshow_progress 'filter("^//.*\.cc$", deps(//tests/fuzz:fuzzer))' | sed 's|^//||; s|:|/|')

  read -ra libraries < <(PKG_CONFIG_PATH=$prefix/lib/pkgconfig "$prefix/bin/pkg-config" --libs \
    absl_log libcrypto protobuf yaml-cpp libjpeg libpng zlib)
  libraries+=(-ldl -lexpat -lhwy -licui18n -licuuc -lleptonica -ltiff -lwebpdemux -lwebp -lzip)
  "${clang[@]}" "${objects[@]}" "${libraries[@]}" -Wl,-rpath,"$prefix/lib" -o "$folder/$1.fuzzer"
  ASAN_OPTIONS=detect_container_overflow=0:allow_user_poisoning=0 TALLY_PARSER=$1 \
    "$folder/$1.fuzzer" "$folder/$1" -max_total_time="${2:-600}" -max_len=8192 -rss_limit_mb=4096 \
    -artifact_prefix="$folder/$1-"
}
