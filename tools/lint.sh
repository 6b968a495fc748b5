# shellcheck shell=bash
# `./dev lint`. Sourced by ./dev, whose functions it uses.

# Prints the checkout's files that match the patterns, committed or not.
files() {
  git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
    [[ ! -e $file ]] || echo "$file"
  done
}

# Fails with the message $1 if the Bazel query $2 finds anything, or cannot be answered.
refuse_targets() {
  local found
  found=$(bazel query --noshow_progress --ui_event_filters=-info "$2") || return
  [[ -n $found ]] || return 0
  say "$1"$'\n'"$found"
  return 1
}

# Takes the rows of folders, top down. Bazel refuses an include that a target's dependencies lack,
# and a dependency that it cannot see. So no include can point upwards while this passes.
check_visibility() {
  local row folder folders build above='set()' query='set()'
  for row in "$@"; do
    read -ra folders <<<"$row"
    while read -r build; do
      query+=" + visible(//${build%/BUILD}:BUILD, kind(cc_library, $above))"
    done < <(files "${folders[@]/%//*BUILD}")
    for folder in "${folders[@]}"; do above+=" + //$folder/..."; done
  done
  refuse_targets "a lower layer can see these libraries; narrow their visibility:" "$query"
}

# Visibility cannot hide an external library, so this does: only cluster/ knows gRPC, and only cuda/
# knows CUDA.
check_external_libraries() {
  local machines='//server/... + //worker/... + //model/... + //data/... + //job/... + //common/...'
  refuse_targets "this chain of dependencies breaks the layers:" \
    "somepath(kind(cc_library, $machines), @deps//:grpc + @cuda//:headers)"
}

# No folder may hold more than $1 units of C++. A header with its source and its test is one.
check_folder_sizes() {
  local crowded
  crowded=$(files '*.cc' '*.h' '*.cu' '*.cuh' | sed -E 's/(_test)?\.[a-z]+$//' | sort -u |
    sed -E 's|/[^/]*$||' | sort | uniq -c | awk -v most="$1" '$1 > most { print $2 "/ has " $1 }')
  [[ -n $crowded ]] || return 0
  say "split each folder that has more than $1 units:"$'\n'"$crowded"
  return 1
}

check_layers() {
  local status=0
  check_visibility cli cluster 'cpu cuda' 'server worker' 'model data' job common proto || status=1
  check_external_libraries || status=1
  check_folder_sizes 22 || status=1
  return "$status"
}

# Makes every generated file, for clang-tidy to include. Building a library of headers alone would not.
generate_sources() {
  local rules
  mapfile -t rules < <(bazel query --noshow_progress 'kind(genrule, //...)')
  bazel build --ui_event_filters=-info --show_result=0 "${rules[@]}"
}

lint() {
  [[ $# -eq 0 || $* == --fix ]] || die "./dev lint takes only --fix"
  cd "${root:?}" || return
  local bin status=0 cpp units starlark shell source_python cuda=()
  bin=$(environment lint)/bin || exit
  mapfile -t cpp < <(files '*.cc' '*.h' '*.cu' '*.cuh')
  mapfile -t units < <(files '*.cc' '*.cu')
  mapfile -t starlark < <(files '*BUILD' '*WORKSPACE' '*.bzl')
  mapfile -t shell < <(files dev .ci/run tools/gpu_check/check '*.sh' '*.sbatch')
  mapfile -t source_python < <(files '*.py' ':!tests/')
  export RUFF_NO_CACHE=true
  # The rule sets that these warnings ask for cannot be fetched; see WORKSPACE.
  local warnings=--warnings=-native-cc-binary,-native-cc-info,-native-cc-library,-native-cc-test

  if [[ $# -gt 0 ]]; then
    "$bin/clang-format" -i "${cpp[@]}"
    "$bin/buildifier" --lint=fix "$warnings" "${starlark[@]}"
    "$bin/ruff" check --quiet --fix-only
    "$bin/ruff" format --quiet
    return
  fi
  "$bin/clang-format" --dry-run --Werror "${cpp[@]}" || status=1
  "$bin/buildifier" --mode=check --lint=warn "$warnings" "${starlark[@]}" || status=1
  "$bin/shellcheck" --external-sources "${shell[@]}" || status=1
  "$bin/ruff" check --quiet || status=1
  "$bin/ruff" format --quiet --check || status=1
  python -m mypy --cache-dir="${cache:?}/mypy" --no-error-summary "${source_python[@]}" || status=1
  check_layers || status=1
  generate_sources
  if has_cuda; then
    cuda=(--cuda "$(bazel info output_base)/external/cuda")
  else
    say "there is no CUDA toolkit, so clang-tidy leaves out the files that need it"
  fi
  python tools/tidy.py --tidy "$bin/clang-tidy" --prefix "$(environment build)" \
    --cache "$cache/tidy" "${cuda[@]}" "${units[@]}" || status=1
  trim "$cache/tidy" 40M # 10,000 verdicts.
  [[ $status -ne 0 ]] || say "lint is clean"
  return "$status"
}
