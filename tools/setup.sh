# shellcheck shell=bash
# Installs what ./dev needs into the user's cache folder. Sourced by ./dev, which sets $root.

cache=${TALLY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tally}

micromamba_url=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64
micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3

say() { echo "dev: $*" >&2; }

die() {
  say "$*"
  exit 2
}

# Deletes the files under $1 that were modified longest ago, until the rest fit in the size $2, as
# in 500M. A file counts as at least a block of 4 KiB, so that empty ones have a bound too.
trim() {
  local limit
  limit=$(numfmt --from=iec "$2") || return
  # Another process may be renaming files, or deleting them too.
  { find "$1/" -type f -printf '%T@ %s %p\n' 2>/dev/null || true; } | LC_ALL=C sort -rn |
    awk -v limit="$limit" '(total += $2 < 4096 ? 4096 : $2) > limit' | cut -d' ' -f3- | xargs -rd'\n' rm -f
}

# Prints the path of a program that installs conda packages, fetching micromamba if there is none.
installer() {
  command -v micromamba || command -v mamba || command -v conda && return
  local program=$cache/micromamba
  if [[ ! -x $program ]]; then
    say "fetching micromamba"
    if ! curl -fsSL --retry 2 -o "$program.part" "$micromamba_url" ||
      ! sha256sum --check --status <<<"$micromamba_sha256  $program.part"; then
      die "could not fetch $micromamba_url; put micromamba, mamba or conda on PATH and try again"
    fi
    chmod +x "$program.part"
    mv "$program.part" "$program"
  fi
  echo "$program"
}

# Prints the prefix that holds tools/env/$1.yml, installing it on first use. The prefix is
# named after the file's contents, so checkouts with different pins can share one cache. $2 is
# conda's name for the platform of its packages, if that is not this host's.
environment() (
  local spec=${root:?}/tools/env/$1.yml prefix program
  prefix=$cache/env/$1-$(grep -v '^#' "$spec" | sha256sum | cut -c1-8)
  if [[ ! -e $prefix/.installed ]]; then
    [[ $(uname -sm) == "Linux x86_64" ]] || die "tally builds on x86-64 Linux only; this is $(uname -sm)"
    mkdir -p "$cache/env"
    exec 9>"$cache/env/.lock"
    flock 9
    if [[ ! -e $prefix/.installed ]]; then
      program=$(installer) || exit
      say "installing the $1 tools into $prefix (once)"
      rm -rf "$prefix"
      CONDA_SUBDIR=${2:-linux-64} MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$cache/mamba} CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
        "$program" env create --quiet --prefix "$prefix" --file "$spec" >&2 ||
        die "could not install $spec; check that conda-forge can be reached, and try again"
      touch "$prefix/.installed"
    fi
  fi
  echo "$prefix"
)

# Prints where the CUDA toolkit would be. tools/bazel/cuda.bzl decides whether it is usable.
cuda_home() {
  local nvcc
  if [[ -n ${CUDA_HOME:-} ]]; then
    echo "$CUDA_HOME"
  elif [[ ! -e /usr/local/cuda ]] && nvcc=$(command -v nvcc); then
    dirname "$(dirname "$(realpath "$nvcc")")"
  else
    echo /usr/local/cuda
  fi
}

# Unpacks what Debian's package $1 has at the path $2 as $3, without root. Fails where it cannot.
unpack_debian() (
  command -v apt-get >/dev/null || return
  mkdir -p "$(dirname "$3")"
  scratch=$(mktemp -d "$3.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch" || return
  say "fetching $1 from Debian (once)"
  # A new machine may have no package lists, and only root may update the system's.
  mkdir -p lists/partial
  local own_lists=(-o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch")
  {
    apt-get download "$1" ||
      { apt-get "${own_lists[@]}" update && apt-get "${own_lists[@]}" download "$1"; }
  } &>/dev/null && dpkg -x ./*.deb . && mv -T "$2" "$3"
)

# Puts Fashion-MNIST where tally looks for it. Where that cannot be done, tally downloads the files.
fetch_fashion_mnist() {
  local target=$cache/datasets/fashion-mnist installed=usr/share/datasets/fashion-mnist
  [[ -d /$installed || -d $target ]] || unpack_debian dataset-fashion-mnist "$installed" "$target" ||
    mkdir -p "$target"
}

# Prints the path of Prometheus's checker, which conda-forge lacks; or nothing.
find_promtool() {
  command -v promtool && return
  local own=$cache/promtool
  if [[ -x $own ]] || unpack_debian prometheus usr/bin/promtool "$own"; then echo "$own"; fi
}

# Prints the path of the emulator of older x86-64 processors, which conda-forge lacks; or nothing.
find_qemu() {
  command -v qemu-x86_64 && return
  local own=$cache/qemu-x86_64
  if [[ -x $own ]] || unpack_debian qemu-user-static usr/bin/qemu-x86_64-static "$own"; then echo "$own"; fi
}

# Puts the King James Bible, a verse to a line, where the examples' tests look for it. Where that
# cannot be done, they are skipped.
fetch_bible() (
  target=$cache/datasets/kjv.txt
  [[ ! -e $target ]] || return 0
  mkdir -p "$cache/datasets"
  parts=$(mktemp -d "$target.XXXXXX")
  trap 'rm -rf "$parts"' EXIT
  # The program looks for its text in the current folder.
  if unpack_debian bible-kjv-text usr/lib "$parts/text" && unpack_debian bible-kjv usr/bin/bible "$parts/bible" &&
    cd "$parts/text" && ../bible -f gen1:1-rev22:21 </dev/null >verses; then
    mv verses "$target"
  fi
)
